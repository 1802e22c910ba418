"""Single files of a model, from its folder or the Hugging Face Hub."""

from pathlib import Path

from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError, RemoteEntryNotFoundError

from memefuse.features.base import Extractor


def find_file(extractor: Extractor, name: str) -> Path | None:
    """One of the model's files, if it is on this machine."""
    if (folder := Path(extractor.model)).is_dir():
        return folder / name if (folder / name).is_file() else None
    cached = try_to_load_from_cache(extractor.model, name, revision=extractor.revision)
    return Path(cached) if isinstance(cached, str) else None


def fetch_file(extractor: Extractor, name: str) -> Path | None:
    """One of the model's files, downloaded if need be, or None if the model has no such file.

    A failed request is an error, since a model may give other values without the file.
    """
    model, revision = extractor.model, extractor.revision
    is_local = constants.HF_HUB_OFFLINE or Path(model).is_dir()
    # The hub's cache also remembers which files a model lacks.
    if is_local or try_to_load_from_cache(model, name, revision=revision):
        return find_file(extractor, name)
    try:
        return Path(hf_hub_download(model, name, revision=revision))
    except RemoteEntryNotFoundError:
        return None
    except LocalEntryNotFoundError as error:
        # A mirror's plain 404 is reported as if it were a lost connection.
        if (
            isinstance(cause := error.__cause__, HfHubHTTPError)
            and cause.response.status_code == 404
        ):
            return None
        raise
