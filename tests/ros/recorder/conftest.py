from support.bags import small_disk  # noqa: F401
