"""`python -m st_stereo_ros.cli`, which is how torchrun starts the command."""

import sys

from st_stereo_ros.cli import main

if __name__ == '__main__':
    sys.exit(main())
