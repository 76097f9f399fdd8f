"""Selection of the Fast DDS profile for large images.

Launch files import this module, so it depends only on the standard library.
"""

import os
import random
import shutil
from collections.abc import Mapping
from pathlib import Path

from dehaze.ros.common.compat import is_kilted_or_later

_PROFILE_VARIABLE = "FASTDDS_DEFAULT_PROFILES_FILE"
_LEGACY_PROFILE_VARIABLE = "FASTRTPS_DEFAULT_PROFILES_FILE"
PROFILE_VARIABLES = _PROFILE_VARIABLE, _LEGACY_PROFILE_VARIABLE
TRANSPORT_VARIABLES = (*PROFILE_VARIABLES, "FASTDDS_BUILTIN_TRANSPORTS")
"""The environment variables through which a user configures the Fast DDS transports."""
SMALL_SEGMENT_BYTES = 16 << 20
"""The segment size for a small /dev/shm, such as Docker's. It is enough for 1080p frames."""
_LARGE_SEGMENT_BYTES = 64 << 20
_SHARED_MEMORY_DIRECTORY = Path("/dev/shm")
_PROFILE_DIRECTORY = Path(__file__).parents[2] / "config"


def has_user_profile(environment: Mapping[str, str] = os.environ) -> bool:
    """Check whether `environment` or a file in the working directory configures Fast DDS."""
    return any(environment.get(name) for name in TRANSPORT_VARIABLES) or any(
        Path(f"DEFAULT_{name}_PROFILES.xml").exists() for name in ("FASTDDS", "FASTRTPS")
    )


def get_free_shared_memory_bytes() -> int:
    if not _SHARED_MEMORY_DIRECTORY.is_dir():
        return 0
    return shutil.disk_usage(_SHARED_MEMORY_DIRECTORY).free


def get_profile_environment(environment: Mapping[str, str] = os.environ) -> dict[str, str]:
    """Get the variable to add to `environment` to select the bundled profile.

    Returns:
        One variable, or none if the user has a profile or /dev/shm has too little free space.
    """
    free_bytes = get_free_shared_memory_bytes()
    if has_user_profile(environment) or free_bytes < SMALL_SEGMENT_BYTES * 1.25:
        return {}
    # Each process allocates a segment, so reserve space for a camera, a recorder and a detector.
    name = "large_images" if free_bytes >= 4 * _LARGE_SEGMENT_BYTES else "small_shared_memory"
    # A profile's UDP transport is added to the one that ROS restricts to localhost, so it needs
    # the same restriction.
    is_localhost_only = environment.get("ROS_LOCALHOST_ONLY") == "1" or (
        environment.get("ROS_AUTOMATIC_DISCOVERY_RANGE", "").upper() in ("LOCALHOST", "OFF")
        and not environment.get("ROS_STATIC_PEERS")
    )
    path = _PROFILE_DIRECTORY / (f"{name}_localhost.xml" if is_localhost_only else f"{name}.xml")
    # Kilted renamed the variable, and reports errors if both names are set.
    return {_PROFILE_VARIABLE if is_kilted_or_later() else _LEGACY_PROFILE_VARIABLE: str(path)}


def create_private_domain_environment() -> dict[str, str]:
    """Create variables that restrict a demo or benchmark to localhost and to another domain."""
    current_domain_id = os.environ.get("ROS_DOMAIN_ID", "0")
    domain_ids = [str(number) for number in range(20, 100) if str(number) != current_domain_id]
    return {
        "ROS_DOMAIN_ID": random.SystemRandom().choice(domain_ids),
        # rmw_zenoh ignores the discovery range, and would connect to the robot's router.
        "RMW_IMPLEMENTATION": "rmw_fastrtps_cpp",
        "ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST",
        "ROS_STATIC_PEERS": "",
        "ROS_DISCOVERY_SERVER": "",
        **({"ROS_LOCALHOST_ONLY": "1"} if os.environ.get("ROS_DISTRO") == "humble" else {}),
    }
