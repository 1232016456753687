"""The `backbone` section: which encoder turns items into vectors. docs/encoders.md describes the choices."""

import re
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from whosaid.config.backbone_table import (
    BACKBONES,
    DEFAULT_BACKBONE,
    DEFAULT_TEXT_ENCODERS,
    HASHING,
    RANDOM_WEIGHTS,
    USUAL_SCALINGS,
)
from whosaid.config.section import Section, Text, advertised, faults_of, is_import_path, load_plugin, suggestion
from whosaid.core import storage
from whosaid.core.errors import InputError

Source = Literal["default", "list", "built-in", "hashing", "own", "onnx", "folder", "hub"]
Positive = Annotated[float, Field(gt=0)]

ENTRY_POINTS = "whosaid.encoders"
_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_HUB_PREFIXES = re.compile(r"^(hf://|https://huggingface\.co/)")
_FRAMING = {"image_size", "resize", "crop_share", "interpolation"}
PICTURE_KEYS = {*_FRAMING, "mean", "std", "weights"}
TEXT_KEYS = {"prompt", "max_tokens"}
_KEYS: dict[Source, set[str]] = {
    "default": TEXT_KEYS,
    "built-in": {*_FRAMING, "mode", "weights", "revision"},
    "hashing": {"width"},
    "own": {*_FRAMING, "settings"},
    "onnx": {*_FRAMING, *TEXT_KEYS, "mean", "std", "pooling", "output"},
    "folder": {*PICTURE_KEYS, *TEXT_KEYS, "mode", "pooling", "output"},
    "hub": {*PICTURE_KEYS, *TEXT_KEYS, "mode", "pooling", "output", "revision"},
}
_NOUNS = {"image": "pictures", "text": "texts", "features": "feature vectors"}
_KINDS: dict[Source, tuple[str, ...]] = {"default": tuple(_NOUNS), "built-in": ("image",), "hashing": ("text",)}
_KINDS |= dict.fromkeys(("onnx", "folder", "hub"), ("image", "text"))


def _for_each_channel(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value] * 3


def _as_section(candidate: Any) -> dict[str, Any]:
    return candidate if isinstance(candidate, dict) else {"name": candidate}


def is_path(name: str) -> bool:
    """Whatever lies on the disk. `owner/name` is a path only where there is such a folder."""
    return storage.is_bucket(name) or name.startswith(("/", ".", "~")) or name.lower().endswith(".onnx")


class Backbone(Section):
    # None leaves it to the kind of item. A list has candidates, each a name or a section like this one.
    name: Text | tuple[Text | dict[str, Any], ...] | None = None
    revision: Text | None = None
    mode: Literal["frozen", "finetune"] = "frozen"
    weights: Text | None = None
    pooling: Literal["first", "mean"] | None = None
    output: Text | None = None
    image_size: int | None = Field(None, ge=1, le=4096)
    resize: Literal["stretch", "crop"] | None = None
    crop_share: float | None = Field(None, ge=0.1, le=1)
    interpolation: Literal["nearest", "bilinear", "bicubic", "lanczos"] | None = None
    mean: Annotated[tuple[float, float, float], BeforeValidator(_for_each_channel)] | None = None
    std: Annotated[tuple[Positive, Positive, Positive], BeforeValidator(_for_each_channel)] | None = None
    prompt: Text | None = None
    max_tokens: int | None = Field(None, ge=8)
    width: int | None = Field(None, ge=16, le=65536)
    settings: dict[str, Any] = {}  # noqa: RUF012 - pydantic copies it

    @model_validator(mode="before")
    @classmethod
    def _fill_name_and_size(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        given = {key: value for key, value in given.items() if value is not None}
        if "name" not in given and (given.keys() & PICTURE_KEYS or given.get("mode") == "finetune"):
            given["name"] = DEFAULT_BACKBONE
        names = given.get("name")
        if isinstance(given.get("image_size"), list):
            sizes, names = given.pop("image_size"), names if isinstance(names, list) else [names]
            given["name"] = names = [{"image_size": size} | _as_section(own) for own in names for size in sizes]
        if isinstance(names, list | tuple) and len(names) == 1:
            given |= _as_section(names[0])
        if isinstance(name := given.get("name"), str):
            given["name"] = _HUB_PREFIXES.sub("", name)
            if name in BACKBONES:
                given.setdefault("image_size", BACKBONES[name].image_size)
        return given

    @model_validator(mode="after")
    def _check(self) -> Self:
        source = self.source
        if source == "list":
            self._check_list()
            return self
        if stray := sorted(self.keys_in_use - _KEYS[source]):
            if "mode" in stray:
                raise ValueError(f"{self.name} can only be frozen. Remove backbone.mode.")
            raise ValueError(f"{stray[0]} does not apply to {self.name or 'the default encoder'}. Remove it.")
        if source == "built-in":
            self._check_built_in()
        elif source == "own":
            self.own_settings()
        elif self.weights not in (None, RANDOM_WEIGHTS):
            raise ValueError(f"{self.name} has its own weights. Name the folder in backbone.name, without weights.")
        return self

    def _check_list(self) -> None:
        candidates = self.listed.values()
        if not candidates or any(own.source in ("default", "list") for own in candidates):
            raise ValueError("a list in name holds the names of encoders, or sections that each have one name.")
        if any(own.mode == "finetune" for own in (self, *candidates)):
            raise ValueError("candidates are compared frozen. Name one encoder to fine-tune, or remove backbone.mode.")
        if stray := sorted(self.keys_in_use.difference(*(_KEYS[own.source] for own in candidates))):
            raise ValueError(f"{stray[0]} applies to none of the candidates. Remove it.")

    def _check_built_in(self) -> None:
        entry, size = BACKBONES[str(self.name)], self.image_size or 0
        if size < entry.smallest_size:
            raise ValueError(f"{self.name} needs an image_size of at least {entry.smallest_size}.")
        if excess := size % entry.size_step:
            raise ValueError(
                f"{self.name} needs an image_size that is a multiple of {entry.size_step}, such as {size - excess}."
            )
        if self.weights not in (None, RANDOM_WEIGHTS) and not entry.pretrained:
            raise ValueError(f"{self.name} has no weights to load. Remove backbone.weights.")
        if self.revision and (self.weights or not entry.hub_model):
            raise ValueError("revision applies only to weights from the hub. Remove it.")

    @property
    def keys_in_use(self) -> set[str]:
        return self.model_dump(exclude_defaults=True).keys() - {"name"}

    @property
    def source(self) -> Source:
        name = self.name
        if name is None:
            return "default"
        if isinstance(name, tuple):
            return "list"
        if name in BACKBONES:
            return "built-in"
        if name == HASHING:
            return "hashing"
        if is_path(name):
            return "onnx" if name.lower().endswith(".onnx") else "folder"
        if _HUB_ID.fullmatch(name):
            return "hub"
        if is_import_path(name) or name in advertised(ENTRY_POINTS):
            return "own"
        known = suggestion(name, [*BACKBONES, HASHING, *advertised(ENTRY_POINTS)])
        raise ValueError(
            f"{name!r} is not a backbone. {known} A model of the hub is named as OWNER/NAME, and a folder as ./FOLDER."
        )

    @property
    def public_name(self) -> str:
        """Without its folder, which may move, and says where the user keeps things."""
        if isinstance(self.name, tuple):
            return ", ".join(self.listed)
        name = self.name or ""
        return PurePosixPath(name).name if is_path(name) else name

    @property
    def listed(self) -> dict[str, "Backbone"]:
        """The candidates by their labels, each with those of this section's keys that apply to it. Or this one."""
        if not isinstance(self.name, tuple):
            return {self.public_name: self}
        shared = self.model_dump(include=self.keys_in_use)
        candidates: dict[str, Backbone] = {}
        for place, section in enumerate(map(_as_section, self.name), 1):
            with faults_of(f"candidate {place}"):
                keys = _KEYS.get(Backbone.model_validate({"name": section.get("name")}).source, ())
                own = Backbone.model_validate({key: shared[key] for key in shared if key in keys} | section)
            label = own.public_name + (f" at {own.image_size} px" if own.image_size else "")
            if own not in candidates.values():
                candidates[f"{label} ({place})" if label in candidates else label] = own
        return candidates

    def candidates(self, kind: str) -> dict[str, "Backbone"]:
        """As `listed`, with the default for this kind of item, and each usual scaling where an ONNX file has none."""
        if not self.name and kind != "features":
            default = DEFAULT_TEXT_ENCODERS if kind == "text" else DEFAULT_BACKBONE
            return Backbone.model_validate(self.model_dump() | {"name": default}).listed
        candidates = {}
        for label, own in self.listed.items():
            if kind == "image" and own.source == "onnx" and not (own.mean or own.std):
                for words, scaling in USUAL_SCALINGS.items():
                    candidates[f"{label} with pixels {words}"] = Backbone.model_validate(own.model_dump() | scaling)
            else:
                candidates[label] = own
        return candidates

    @property
    def pretrained(self) -> bool:
        entry = BACKBONES.get(str(self.name))
        return (entry is None or entry.pretrained) and self.weights != RANDOM_WEIGHTS

    def require_kind(self, kind: str, normalize: str) -> None:
        """Only the data tells which kind of item there is: image, text or features."""
        if self.source == "list":
            for own in self.listed.values():
                own.require_kind(kind, normalize)
            return
        kinds = (self.own_class().kind,) if self.source == "own" else _KINDS[self.source]
        noun = _NOUNS[kind]
        if kind not in kinds:
            texts = " If the items are texts, name their column in data.text_column." if kind == "features" else ""
            raise InputError(f"{self.name} does not take {noun}. Remove the backbone section, or name another.{texts}")
        unfit = {"image": TEXT_KEYS, "text": {*PICTURE_KEYS, "mode"}, "features": {*PICTURE_KEYS, *TEXT_KEYS}}[kind]
        if stray := sorted(self.keys_in_use & unfit):
            raise InputError(f"backbone.{stray[0]} does not apply to {noun}. Remove it.")
        if normalize == "fundus" and kind != "image":
            raise InputError(f"normalize: fundus does not apply to {noun}. Remove it.")

    @property
    def import_path(self) -> str:
        return advertised(ENTRY_POINTS).get(str(self.name), str(self.name))

    def own_class(self) -> Any:
        found = load_plugin(self.import_path)
        if not hasattr(found, "encode") or getattr(found, "kind", None) not in ("image", "text", "features"):
            raise ValueError(
                f"{self.import_path} is not an encoder: a class with `encode`, and a `kind` of image, text or "
                "features. See docs/extending.md."
            )
        return found

    def own_settings(self) -> dict[str, Any]:
        """As the encoder's own `Settings` completes and types them."""
        model = getattr(self.own_class(), "Settings", Section)
        if unknown := sorted(self.settings.keys() - model.model_fields.keys()):
            choices = suggestion(unknown[0], model.model_fields) if model.model_fields else "It has none."
            raise ValueError(f"{unknown[0]!r} is not a setting of {self.name}. {choices}")
        with faults_of("settings"):
            return model.model_validate(self.settings).model_dump(mode="json")
