"""Finds a model's files: in a local folder, in the Hugging Face cache, or else by downloading them.

The cache comes first, so a compute node needs no network once `stage=fetch` has run, and a study
keeps the revision that it began with.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

from encoder_probe.errors import ProbeError, UnknownModel, WeightsUnavailable, describe
from encoder_probe.models.weights import files
from encoder_probe.models.weights.files import holds_weights

_SMALL_FILES = (".json", ".txt", ".model", ".jinja", ".py", ".tiktoken")
PROCESSOR_CONFIGS = ("preprocessor_config.json", "processor_config.json")
_may_download = ContextVar("may_download", default=True)


class NotCached(ProbeError):
    """Its text is the hub id."""


@dataclass(frozen=True)
class Snapshot:
    folder: Path
    weights: Path
    revision: str  # empty for a local folder
    sources: list[Path]  # of a local folder: its weights and configs

    def refuse_rivals(self) -> None:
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


def _download(repo: str, names: Sequence[str]) -> Path:
    from huggingface_hub import hf_hub_download, list_repo_files

    if not _may_download.get():
        raise NotCached(repo)
    check_reachable(repo)
    listed = list_repo_files(repo)
    names = sorted(names, key=files.is_half)
    name = next((name for name in names if name in listed), None)
    if name is None:
        raise WeightsUnavailable(f"Weights missing: {repo} on the hub has none of {', '.join(names[:3])}.")
    beside = [each for each in listed if Path(each).parent == Path(name).parent and each.endswith(_SMALL_FILES)]
    # The weights come last, so a cache that has them has the rest.
    *_, weights = (Path(hf_hub_download(repo, each)) for each in (*beside, name))
    for shard in files.shards(weights):
        hf_hub_download(repo, (Path(name).parent / shard.name).as_posix())
    folder = weights.parents[len(Path(name).parts) - 1]
    for absent in names[: names.index(name)] if files.is_half(name) else ():
        marker = folder.parents[1] / ".no_exist" / folder.name / absent  # the cache's record of what a revision lacks
        marker.parent.mkdir(parents=True, exist_ok=True)
        marker.touch()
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
    """
    folder = Path(name).expanduser()
    revision = ""
    if not folder.is_dir():
        folder = _from_hub(name, weights, needs, is_id)
        revision = folder.name
    found = files.find_weights(folder, weights)
    missing = files.lacking(folder, weights, needs)
    if missing or found is None:
        others = [] if found else sorted(each.name for each in folder.glob("*.*") if holds_weights(each))
        hint = f" To load {others[0]}, name the architecture as the encoder, and add weights=." if others else ""
        raise ProbeError(f"{name} lacks {' and '.join(missing)}.{hint}")
    configs = [folder / name for options in needs for name in options if (folder / name).is_file()]
    for path in (*configs, found, *files.shards(found)):
        files.check_usable(path)
    if revision:
        return Snapshot(folder, found, revision, [])
    beside = [path for path in sorted(found.parent.iterdir()) if path.suffix == ".json" or path == found]
    return Snapshot(folder, found, "", beside + files.shards(found))


def has_moved_on(revision: str) -> bool:
    """Tell whether the cache has had this commit of some model, and now gives another for it."""
    from huggingface_hub.constants import HF_HUB_CACHE

    heads = (each.parents[1] / "refs" / "main" for each in Path(HF_HUB_CACHE).glob(f"models--*/snapshots/{revision}"))
    return any(head.is_file() and head.read_text() != revision for head in heads)


def _from_hub(repo: str, weights: Sequence[str], needs: Sequence[Sequence[str]], is_id: bool) -> Path:
    from huggingface_hub import try_to_load_from_cache

    if not is_id:
        refuse_file(repo)
    if repo.startswith(("/", ".", "~")) or repo.endswith("/") or repo.count("/") > 1:
        raise UnknownModel(f"There is no folder {repo}.")
    try:
        hub_may_have_full = False  # which a copy in half precision must not stand in for
        for name in sorted(weights, key=files.is_half):
            cached = try_to_load_from_cache(repo, name)
            if isinstance(cached, str) and not (files.is_half(name) and hub_may_have_full):
                folder = Path(cached).parents[len(Path(name).parts) - 1]
                if not files.lacking(folder, weights, needs):
                    return folder
            hub_may_have_full |= cached is None and not files.is_half(name)
        if not is_id and "/" in repo and (parent := Path(repo).parent).is_dir():  # a path of the user's stays here
            raise UnknownModel(f"There is no folder {repo}. The hub is not asked for it, since {parent} is a folder.")
        return _download(repo, weights)
    except ProbeError:
        raise
    except Exception as error:
        raise _unavailable(repo, error) from error


@contextmanager
def transformers_loading(name: str, trust_remote_code: bool) -> Iterator[dict[str, bool]]:
    """Give the keyword for `from_pretrained`, and reword a refusal to run the model's own code."""
    from transformers.utils import logging

    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    had_bars = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()
    # On CUDA it would download kernels, which stage=fetch cannot foresee. The user's own choice stands.
    is_ours = "USE_HUB_KERNELS" not in os.environ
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
        if is_ours:
            del os.environ["USE_HUB_KERNELS"]


def refuse_random_weights(missing: Iterable[str], where: object = "The checkpoint") -> None:
    """Refuse a model that lacks weights.

    The libraries fill what a checkpoint lacks with random numbers, and only warn.
    """
    if keys := list(missing):
        more = f" and {len(keys) - 3} more" if len(keys) > 3 else ""
        raise ProbeError(f"{where} lacks {', '.join(keys[:3])}{more}, which would be random.")
