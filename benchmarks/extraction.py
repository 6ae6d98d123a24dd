"""Times `extract` beside a plain loop over the same models, and its memory on a short and a long video.

python benchmarks/extraction.py VIDEO
"""

import sys
import tempfile
from pathlib import Path

from timing import called, command, mean_seconds

from actspan.temporal.extraction import DEFAULT_DETECTOR, DEFAULT_ENCODER

sys.path.append(str(Path(__file__).parents[1]))
from tests.filming import film, save_encoder, steady

STRIDE = 4


def our_seconds(video):
    from actspan.workflows.extractors import ExtractorSpec

    extractor = ExtractorSpec(DEFAULT_ENCODER, DEFAULT_DETECTOR, {}, False, "auto").load()
    return mean_seconds(lambda file: extractor.extract("video", file), [video] * 3, 1)


def plain_seconds(video, resizes):
    """Decodes, and then runs the stock processors and models in fp32, snippet by snippet."""
    import av
    import torch
    import transformers

    encoder = transformers.AutoModel.from_pretrained(DEFAULT_ENCODER)
    detector = transformers.AutoModelForObjectDetection.from_pretrained(DEFAULT_DETECTOR)
    for_encoder, for_detector = map(
        transformers.AutoImageProcessor.from_pretrained, (DEFAULT_ENCODER, DEFAULT_DETECTOR)
    )

    @torch.no_grad()
    def loop(file):
        frames = [frame.to_ndarray(format="rgb24") for frame in av.open(file).decode(video=0)]
        for frame in frames[STRIDE // 2 : len(frames) // STRIDE * STRIDE : STRIDE]:
            encoder(**for_encoder(frame, return_tensors="pt"))
            found = detector(**for_detector(frame, do_resize=resizes, return_tensors="pt"))
            for_detector.post_process_object_detection(found)

    return mean_seconds(loop, [video] * (1 if resizes else 2), 0 if resizes else 1)


def main(video, folder):
    own = called(our_seconds, video=video).seconds
    for resizes, title in ((True, "as shipped"), (False, "with the detector at our frame size")):
        plain = called(plain_seconds, video=video, resizes=resizes).seconds
        print(f"actspan {own:.2f} s; the plain loop {title} {plain:.2f} s: {plain / own:.1f}x", flush=True)
    options = "--encoder", save_encoder(folder / "encoder"), "--detector", "none"
    for minutes in (6, 60):
        file = film(
            folder / f"{minutes}.mp4",
            steady(60 * minutes, 7.5),
            lambda seconds: seconds % 255,
            size=(320, 240),
        )
        measured = command("extract", file, "--out", folder / str(minutes), *options)
        print(
            f"{minutes} minutes, with a tiny encoder: {measured.seconds:.0f} s, {measured.gib:.2f} GiB",
            flush=True,
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(sys.argv[1], Path(name))
