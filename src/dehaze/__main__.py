from dehaze.cli import main

main()
