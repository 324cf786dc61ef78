"""Times the command line against a loopback server with a fixed latency, serially and concurrently."""

import argparse
import subprocess
import sys
import tempfile
import time

from jobs.support.loopback_api import Request, Response, completion, serving


def requests_per_second(concurrency: int, questions: int, latency: float) -> float:
    """Measure from the first request's arrival to the last one's answer, so start-up and the report are left out."""

    def respond(_: Request) -> Response:
        time.sleep(latency)
        return completion()

    with serving(respond) as api, tempfile.TemporaryDirectory() as out:
        settings = [f"api.base_url={api.url}", f"api.concurrency={concurrency}", f"limit={questions}", f"out={out}"]
        command = [sys.executable, "-m", "encoder_probe", "stage=colorbench", "vlm=openai:test", "array_task=0"]
        subprocess.run([*command, "api.key_env=NO_KEY", *settings], check=True, stdout=subprocess.DEVNULL)
    return len(api.requests) / (api.requests[-1].time + latency - api.requests[0].time)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--latency", type=float, default=0.05, help="seconds")
    parser.add_argument("--concurrency", type=int, default=16)
    args = parser.parse_args()
    serial = requests_per_second(1, 100, args.latency)
    together = requests_per_second(args.concurrency, 512, args.latency)
    print(f"serial: {serial:.1f} requests/s; {args.concurrency} at once: {together:.1f} ({together / serial:.1f}×)")


if __name__ == "__main__":
    main()
