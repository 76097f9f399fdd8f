from dehaze.ros.common import transport
from dehaze.ros.doctor import system


def test_profile_defers_to_user_profile_and_never_widens_discovery(monkeypatch):
    def select_profile(**environment):
        return "".join(transport.get_profile_environment(environment).values())

    monkeypatch.setattr(transport, "get_free_shared_memory_bytes", lambda: 1 << 30)
    assert select_profile().endswith("large_images.xml")
    assert select_profile(ROS_LOCALHOST_ONLY="1") == select_profile(
        ROS_AUTOMATIC_DISCOVERY_RANGE="LOCALHOST"
    )
    assert select_profile(ROS_LOCALHOST_ONLY="1").endswith("localhost.xml")
    assert not select_profile(FASTRTPS_DEFAULT_PROFILES_FILE="mine.xml")
    monkeypatch.setattr(transport, "get_free_shared_memory_bytes", lambda: 64 << 20)
    assert select_profile(ROS_LOCALHOST_ONLY="1").endswith("small_shared_memory_localhost.xml")
    monkeypatch.setattr(transport, "get_free_shared_memory_bytes", lambda: 1 << 20)
    assert not select_profile()
    assert [result.level for result in system.check_transport()] == ["note", "FAULT"]
