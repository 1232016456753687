"""Which model of an output folder a command is about. Each model answers one question."""

from pathlib import Path

from whosaid.core import storage
from whosaid.core.errors import InputError
from whosaid.stages.output.shown import folders_by_model, is_demo, model_shown


def results_of(path: str, model: str | None) -> tuple[str, str]:
    """What to read in place of `path`, and the name of its model. The name is empty for anything but a run's."""
    is_local_folder = not storage.is_remote(path) and Path(path).is_dir()
    folders = folders_by_model(Path(path)) if is_local_folder else {}
    if model:
        if model not in folders:
            raise InputError(f"{path}: it has no results of {model!r}. Its models: {', '.join(folders) or 'none'}.")
        return str(folders[model]), model
    names = [name for name in folders if not is_demo(Path(path), name)] or list(folders)
    if len(names) > 1:
        raise InputError(f"{path}: it holds several models ({', '.join(names)}). Choose one with --model NAME.")
    if names:
        return str(folders[names[0]]), names[0]
    return path, (path.endswith(".npz") and model_shown(Path(path).parent)) or ""
