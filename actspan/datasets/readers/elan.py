"""ELAN's .eaf files, one for each video."""

from collections.abc import Sequence
from pathlib import PurePosixPath
from urllib.parse import unquote
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree

from actspan import storage
from actspan.datasets.annotations import Action, Entries, Entry
from actspan.datasets.folders import VIDEO_SUFFIXES, video_named_by
from actspan.errors import ActspanError, listing

SUFFIX = ".eaf"
MAX_BYTES = 256 << 20
MAX_REFERENCES = 32


def read(files: list[str], tiers: Sequence[str]) -> Entries:
    """An annotation's value is its class. Without one, its tier's name is."""
    documents = {file: _parsed(file) for file in files}
    has_values: dict[str, bool] = {}
    for tier in (tier for document in documents.values() for tier in document.findall("TIER") if len(tier)):
        name = tier.get("TIER_ID", "")
        has_values[name] = has_values.get(name, False) or any(map(_value, tier.findall("ANNOTATION/*")))
    if not set(tiers) <= has_values.keys() or (
        not tiers and len(has_values) > 1 and any(has_values.values())
    ):
        raise ActspanError(
            f"{files[0]}: the tiers with annotations are {listing(has_values, 20)}. Name each that holds "
            "actions with --tier."
        )
    videos: dict[str, Entry] = {}
    for file, document in documents.items():
        try:
            video, actions = _contents(file, document, set(tiers or has_values))
        except (KeyError, ValueError) as error:
            raise ActspanError(f"{file} is not a sound ELAN file: it fails at {error}.") from error
        if video in videos:
            raise ActspanError(f"{file} annotates the video {video!r}, and so does an earlier file.")
        videos[video] = Entry(actions=actions)
    return Entries(videos)


def _parsed(file: str) -> Element:
    try:
        return ElementTree.fromstring(storage.read(file, MAX_BYTES), forbid_dtd=True)
    except DefusedXmlException as error:
        raise ActspanError(f"{file} declares XML entities or a DTD, which no ELAN file does.") from error
    except (ParseError, LookupError, ValueError) as error:
        raise ActspanError(f"{file} is not valid XML: {error}.") from error


def _contents(file: str, document: Element, tiers: set[str]) -> tuple[str, list[Action]]:
    header = document.find("HEADER")
    if header is None or header.get("TIME_UNITS", "milliseconds") != "milliseconds":
        raise ValueError("its HEADER, which must give times in milliseconds")
    media = [
        own
        for own in header.findall("MEDIA_DESCRIPTOR")
        if own.get("MEDIA_URL", "").lower().endswith(VIDEO_SUFFIXES)
    ]
    video = video_named_by(unquote(media[0].attrib["MEDIA_URL"])) if media else PurePosixPath(file).stem
    origin_ms = int(media[0].get("TIME_ORIGIN", 0)) if media else 0
    slots = {slot.attrib["TIME_SLOT_ID"]: slot.get("TIME_VALUE") for slot in document.iter("TIME_SLOT")}
    by_id = {own.attrib["ANNOTATION_ID"]: own for own in document.findall("TIER/ANNOTATION/*")}
    actions = []
    for tier in document.findall("TIER"):
        for annotation in tier.findall("ANNOTATION/*") if tier.get("TIER_ID") in tiers else ():
            place = f"{storage.name_of(file)}, annotation {annotation.get('ANNOTATION_ID')}"
            aligned = annotation
            for _ in range(MAX_REFERENCES):  # A child tier's annotation has its parent's times.
                aligned = by_id[aligned.get("ANNOTATION_REF") or aligned.attrib["ANNOTATION_ID"]]
            start_ms, end_ms = (slots[aligned.attrib[key]] for key in ("TIME_SLOT_REF1", "TIME_SLOT_REF2"))
            if start_ms is None or end_ms is None:
                raise ActspanError(f"{place} is not aligned in time. Align it, or choose another --tier.")
            start, end = ((int(time_ms) + origin_ms) / 1000 for time_ms in (start_ms, end_ms))
            actions.append(Action(_value(annotation) or tier.attrib["TIER_ID"], start, end, place))
    return video, actions


def _value(annotation: Element) -> str:
    return annotation.findtext("ANNOTATION_VALUE", "").strip()
