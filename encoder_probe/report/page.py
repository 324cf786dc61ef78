from pathlib import Path


def build_report(out: Path) -> Path:
    return out
