"""Only the launch file and the executable: the code is in dehaze.ros.recorder."""

from xml.etree import ElementTree

from setuptools import setup

setup(
    name="dehaze_recorder",
    version=ElementTree.parse("package.xml").findtext("version"),
    packages=[],
    data_files=[
        ("share/ament_index/resource_index/packages", ["resource/dehaze_recorder"]),
        ("share/dehaze_recorder", ["package.xml"]),
        ("share/dehaze_recorder/launch", ["launch/record.launch.py"]),
        ("lib/dehaze_recorder", ["scripts/record"]),
    ],
    zip_safe=False,
)
