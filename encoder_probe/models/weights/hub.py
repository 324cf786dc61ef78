"""Finds a model's files: in a local folder, in the Hugging Face cache, or else by downloading them.

The cache comes first, so a compute node needs no network once `stage=fetch` has run, and a study
keeps the revision that it began with.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from encoder_probe.errors import ProbeError, UnknownModel, WeightsUnavailable, describe
from encoder_probe.models.weights import files
from encoder_probe.models.weights.files import holds_weights

_SMALL_FILES = (".json", ".txt", ".model", ".jinja", ".py", ".tiktoken")
PROCESSOR_CONFIGS = ("preprocessor_config.json", "processor_config.json")
_may_download = ContextVar("may_download", default=True)


class NotCached(ProbeError):
    """A model is not in the cache, and may not be downloaded. The message is its hub id."""


@dataclass(frozen=True)
class Snapshot:
    """Where a model's files are."""

    folder: Path
    weights: Path
    revision: str  # empty for a local folder
    sources: list[Path]  # of a local folder: its weights and configs

    def refuse_rivals(self) -> None:
        """Refuse a local folder that also holds other weights of this model."""
        if not self.revision:
            from encoder_probe.models.weights.checkpoint_files import refuse_rivals

            refuse_rivals(self.weights)


@contextmanager
def cache_only() -> Iterator[None]:
    """Make `locate` raise NotCached where it would download."""
    token = _may_download.set(False)
    try:
        yield
    finally:
        _may_download.reset(token)


def check_reachable(repo: str) -> None:
    """Refuse a hub that is out of reach.

    With no network this fails at once, where a download would retry for half a minute.
    """
    from huggingface_hub import errors, get_hf_file_metadata, hf_hub_url

    try:
        with suppress(errors.HfHubHTTPError):
            get_hf_file_metadata(hf_hub_url(repo, "config.json"))
    except Exception as error:
        raise _unavailable(repo, error) from error


def _snapshot_folder(cached_file: Path, name: str) -> Path:
    """Find the folder that holds a cached file. `name` is its path in the repository, which may have subfolders."""
    return cached_file.parents[len(Path(name).parts) - 1]


def _note_absent(folder: Path, names: Sequence[str]) -> None:
    """Record that this revision lacks these files, in the way that the cache itself does."""
    for name in names:
        marker = folder.parents[1] / ".no_exist" / folder.name / name
        marker.parent.mkdir(parents=True, exist_ok=True)
        marker.touch()


def _download(repo: str, names: Sequence[str]) -> Path:
    """Download the first of the weights `names` that the repository has, and the small files beside it."""
    from huggingface_hub import hf_hub_download, list_repo_files

    if not _may_download.get():
        raise NotCached(repo)
    check_reachable(repo)
    in_repo = list_repo_files(repo)
    names = sorted(names, key=files.is_half)
    weights_name = next((name for name in names if name in in_repo), None)
    if weights_name is None:
        raise WeightsUnavailable(f"Weights missing: {repo} on the hub has none of {', '.join(names[:3])}.")
    subfolder = Path(weights_name).parent
    for name in in_repo:
        if Path(name).parent == subfolder and name.endswith(_SMALL_FILES):
            hf_hub_download(repo, name)
    # The weights come last, so a cache that has them has the rest.
    weights = Path(hf_hub_download(repo, weights_name))
    for shard in files.shards(weights):
        hf_hub_download(repo, (subfolder / shard.name).as_posix())
    folder = _snapshot_folder(weights, weights_name)
    if files.is_half(weights_name):  # so that it is accepted offline later
        _note_absent(folder, names[: names.index(weights_name)])
    return folder


def _unavailable(repo: str, error: Exception) -> ProbeError:
    from huggingface_hub import errors

    cause = error.__cause__ if isinstance(error, errors.LocalEntryNotFoundError) else error
    status = getattr(getattr(cause, "response", None), "status_code", None)
    if isinstance(cause, errors.GatedRepoError):
        why = f"gated: accept the terms at huggingface.co/{repo}, then run `hf auth login`"
    elif isinstance(cause, errors.RepositoryNotFoundError) or status == 404:
        return UnknownModel(f"Weights missing: {repo} is neither a local folder nor a hub model that you can see.")
    elif status in (401, 403):
        why = f"refused: the hub answered {status} for {repo}. It may be gated, private or misspelt"
    elif isinstance(cause, errors.OfflineModeIsEnabled):
        why = f"not in the cache: {repo}, and the hub is set to offline. Run stage=fetch on a login node"
    else:
        why = f"unreachable: {repo} ({describe(cause or error)}). Run stage=fetch where there is a network"
    return WeightsUnavailable(f"Weights {why}.")


def refuse_file(name: str) -> None:
    if Path(name).expanduser().is_file() or files.named_as_weights(Path(name).name):
        raise ProbeError(f"{name} is a file's name. Name the architecture as the encoder, and add weights={name}.")


def locate(name: str, weights: Sequence[str], needs: Sequence[Sequence[str]] = (), *, is_id: bool = False) -> Snapshot:
    """Find or download a model's files.

    `name` is a folder or a hub id. It must hold one of `weights`, and one file of each of `needs`.
    With `is_id`, it comes from a library's own list, so it is not taken for a mistyped path.
    """
    folder = Path(name).expanduser()
    revision = ""
    if not folder.is_dir():
        folder = _from_hub(name, weights, needs, is_id)
        revision = folder.name
    weights_file = files.find_weights(folder, weights)
    missing = files.lacking(folder, weights, needs)
    if missing or weights_file is None:
        hint = "" if weights_file else _hint_at_other_weights(folder)
        raise ProbeError(f"{name} lacks {' and '.join(missing)}.{hint}")
    for config in chain.from_iterable(needs):
        if (folder / config).is_file():
            files.check_usable(folder / config)
    shards = files.shards(weights_file)
    for path in (weights_file, *shards):
        files.check_usable(path)
    if revision:
        return Snapshot(folder, weights_file, revision, [])
    neighbours = sorted(weights_file.parent.iterdir())
    sources = [path for path in neighbours if path.suffix == ".json" or path == weights_file]
    return Snapshot(folder, weights_file, "", sources + shards)


def _hint_at_other_weights(folder: Path) -> str:
    names = sorted(path.name for path in folder.glob("*.*") if holds_weights(path))
    if not names:
        return ""
    return f" To load {names[0]}, name the architecture as the encoder, and add weights=."


def has_moved_on(revision: str) -> bool:
    """Tell whether the cache holds this commit of some model, but now gives another commit for that model."""
    from huggingface_hub.constants import HF_HUB_CACHE

    for snapshot in Path(HF_HUB_CACHE).glob(f"models--*/snapshots/{revision}"):
        head = snapshot.parents[1] / "refs" / "main"
        if head.is_file() and head.read_text() != revision:
            return True
    return False


def _from_cache(repo: str, weights: Sequence[str], needs: Sequence[Sequence[str]]) -> Path | None:
    """Find a complete copy in the cache. One in half precision will do only if the hub is known to have no other."""
    from huggingface_hub import try_to_load_from_cache

    hub_may_have_full_precision = False
    for name in sorted(weights, key=files.is_half):
        if files.is_half(name) and hub_may_have_full_precision:
            return None
        cached = try_to_load_from_cache(repo, name)  # a path, None if unknown, or a marker if known to be absent
        if isinstance(cached, str):
            folder = _snapshot_folder(Path(cached), name)
            if not files.lacking(folder, weights, needs):
                return folder
        elif cached is None and not files.is_half(name):
            hub_may_have_full_precision = True
    return None


def _from_hub(repo: str, weights: Sequence[str], needs: Sequence[Sequence[str]], is_id: bool) -> Path:
    if not is_id:
        refuse_file(repo)
    if repo.startswith(("/", ".", "~")) or repo.endswith("/") or repo.count("/") > 1:
        raise UnknownModel(f"There is no folder {repo}.")
    try:
        if folder := _from_cache(repo, weights, needs):
            return folder
        parent = Path(repo).parent
        if not is_id and "/" in repo and parent.is_dir():  # it may be the user's own path, which we do not send out
            raise UnknownModel(f"There is no folder {repo}. The hub is not asked for it, since {parent} is a folder.")
        return _download(repo, weights)
    except ProbeError:
        raise
    except Exception as error:
        raise _unavailable(repo, error) from error


@contextmanager
def transformers_loading(name: str, trust_remote_code: bool) -> Iterator[dict[str, bool]]:
    """Keep transformers quiet, and reword its refusal to run a model's code. Yield `from_pretrained`'s keyword."""
    from transformers.utils import logging

    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    had_bars = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()
    # On CUDA it would download kernels, which stage=fetch cannot foresee. The user's own choice stands.
    was_unset = "USE_HUB_KERNELS" not in os.environ
    os.environ.setdefault("USE_HUB_KERNELS", "NO")
    try:
        yield {"trust_remote_code": trust_remote_code}
    except ValueError as error:
        if "trust_remote_code" not in str(error):
            raise
        raise ProbeError(f"{name} needs to run its own code. If you trust it, add trust_remote_code=true.") from error
    finally:  # the process may be the user's own
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()
        if was_unset:
            del os.environ["USE_HUB_KERNELS"]


def refuse_random_weights(missing: Iterable[str], where: object = "The checkpoint") -> None:
    """Refuse a model that lacks weights.

    The libraries fill what a checkpoint lacks with random numbers, and only warn.
    """
    if keys := list(missing):
        more = f" and {len(keys) - 3} more" if len(keys) > 3 else ""
        raise ProbeError(f"{where} lacks {', '.join(keys[:3])}{more}, which would be random.")
