"""Makes zarr work in the thread that calls it, in the tests' own process.

zarr hands each read and write to an event loop in one thread, and from there to a pool of others. For the tests' tiny
cubes, those hand-overs cost three times as much as the work. Processes that the tests start use zarr as it is.
"""

import asyncio
from concurrent.futures import Future

import pytest
import zarr.core.sync

LOOP = zarr.core.sync._get_loop()


class LoopWithoutPool(asyncio.SelectorEventLoop):
    def run_in_executor(self, executor, function, *arguments):
        async def call():
            return function(*arguments)

        return self.create_task(call())


def run_here(coroutine):
    outer = asyncio._get_running_loop()  # Playwright's, once a browser has started
    asyncio._set_running_loop(None)
    loop = LoopWithoutPool()
    try:
        return loop.run_until_complete(coroutine)
    finally:
        loop.close()
        asyncio._set_running_loop(outer)


@pytest.fixture(scope="session", autouse=True)
def zarr_without_threads():
    hand_over = asyncio.run_coroutine_threadsafe

    def run_coroutine(coroutine, loop):
        if loop is not LOOP:
            return hand_over(coroutine, loop)
        done = Future()
        done.set_result(run_here(coroutine))
        return done

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(asyncio, "run_coroutine_threadsafe", run_coroutine)
        yield
