"""Sets Fast DDS up for large messages, unless the user has set it up."""

import os
from pathlib import Path

PROFILE = Path(__file__).with_name('fastdds.xml')
_PROFILE_VARIABLES = ('FASTRTPS_DEFAULT_PROFILES_FILE', 'FASTDDS_DEFAULT_PROFILES_FILE')


def prefer_large_messages() -> None:
    """Select the package's profile for this process. Call it before ROS is initialised."""
    variables = (*_PROFILE_VARIABLES, 'FASTDDS_BUILTIN_TRANSPORTS')
    files = ('DEFAULT_FASTRTPS_PROFILES.xml', 'DEFAULT_FASTDDS_PROFILES.xml')
    own = any(map(os.environ.get, variables)) or any(map(os.path.exists, files))
    # Humble enforces ROS_LOCALHOST_ONLY through its transports, which a profile would add to.
    if not own and os.environ.get('ROS_LOCALHOST_ONLY') != '1':
        os.environ.update(dict.fromkeys(_PROFILE_VARIABLES, str(PROFILE)))
