"""Raise the frame rate of images, a video or a bag, or slow them down, without ROS."""

import argparse

from st_stereo_ros.cli import common
from st_stereo_ros.errors import StereoError
from st_stereo_ros.settings import InterpolatorSettings, RateSettings

EXAMPLE = 'clip.mp4 --output slow.mp4 --factor 10 --slow-motion'
_VIDEOS = ('.mp4', '.mkv', '.avi')


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Describe the options."""
    common.add_inputs(
        parser,
        'Two or more images, or one folder of them, video or bag.',
    )
    common.add_output_options(
        parser, f'A folder, a video ({", ".join(_VIDEOS)}), or one .png between two images.'
    )
    parser.add_argument(
        '--slow-motion', action='store_true', help="Keep the input's rate, and so last longer."
    )
    parser.add_argument('--time', type=float, help='For one .png, from 0 to 1. Default: 0.5.')
    parser.add_argument('--topic', default='', help="A bag's images, if it has several.")
    common.add_settings(parser, RateSettings)


@common.interrupted_by_termination()
def run(options: argparse.Namespace) -> None:
    """Write the frames, and say how many there are."""
    import st_stereo_ros
    from st_stereo_ros.data.footage import open_footage
    from st_stereo_ros.data.images import IMAGE_SUFFIXES, write_image
    from st_stereo_ros.data.videos import VIDEO_SUFFIXES
    from st_stereo_ros.offline.destination import Destination

    settings, output = RateSettings(**RateSettings.pick(options)), options.output
    suffix = '' if output.is_dir() else output.suffix.lower()
    is_file = suffix in ('.png', *_VIDEOS)
    if not is_file and suffix in (
        *IMAGE_SUFFIXES,
        *VIDEO_SUFFIXES,
        '.gif',
        '.bag',
        '.db3',
        '.mcap',
    ):
        raise StereoError(f'--output must be a folder, or end in .png, {", ".join(_VIDEOS)}')
    destination = Destination(output, options.overwrite, is_file)
    destination.check(options.inputs)
    source = open_footage(options.inputs, options.topic)
    if suffix == '.png' and (source.count != 2 or settings.factor != 2):
        raise StereoError(f'{output} can hold one frame between two; name a folder instead')
    if suffix != '.png' and options.time is not None:
        raise StereoError('--time is for an output that ends in .png')
    interpolator = st_stereo_ros.FrameInterpolator(**InterpolatorSettings.pick(settings))
    if suffix == '.png':
        images = [frame.left for frame in source]
        if len(images) != 2:
            raise StereoError(f'{source.paths[0]} does not hold two readable frames')
        time = 0.5 if options.time is None else options.time
        write_image(output, interpolator(images[0], images[1], time))
        print(f'{output} holds the frame at time {time:g}')
        return
    from st_stereo_ros.offline.interpolate import interpolate_footage

    print(
        interpolate_footage(
            source, interpolator, destination, settings.factor, options.slow_motion
        )
    )
