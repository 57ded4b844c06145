"""Reaching a cluster, or starting one, and making sure that it runs this Margrave."""

import logging
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from typing import Any

import dask
from distributed import Client, LocalCluster
from distributed.utils import silence_logging_cmgr

import margrave
from margrave.errors import ClusterError, OptionError
from margrave.threads import available_cores

_LOCAL = re.compile(r"local:([1-9][0-9]{0,2})")
_ADDRESS = re.compile(r"((tcp|tls|ws|wss)://)?[^/\s]+:[0-9]{1,5}/?")
_WORKER_SECONDS = 60  # the wait for a first worker
_LOCAL_SETTINGS = {
    "distributed.worker.profile.enabled": False,
    "distributed.worker.http.routes": [],
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None,  # it slows parsing
}


@contextmanager
def connected(
    cluster: Any, threads: int | None = None, dashboard: int | None = None
) -> Iterator[Client]:
    """A client of an address or of `local:N`, for as long as it is needed; or the given one."""
    with ExitStack() as stack:
        stack.enter_context(
            dask.config.set({"distributed.admin.large-graph-warning-threshold": "1PB"})
        )
        local = _LOCAL.fullmatch(cluster) if isinstance(cluster, str) else None
        if dashboard is not None and not local:
            raise OptionError("dashboard is an option of the cluster local:N")
        if dashboard is not None and not find_spec("bokeh"):
            raise OptionError("the dashboard needs Bokeh: pip install bokeh")
        if local:
            cluster = stack.enter_context(_embedded(int(local[1]), threads, dashboard))
        elif not isinstance(cluster, Client) and not _is_address(cluster):
            raise OptionError(
                "cluster must be a scheduler's address such as tcp://host:8786, local:N, "
                f"or a Client, not {cluster!r}"
            )
        if not isinstance(cluster, Client):
            stack.enter_context(silence_logging_cmgr(logging.CRITICAL))  # errors are raised
            cluster = _client_of(cluster)
            stack.callback(cluster.close)
        if cluster.asynchronous:
            raise OptionError("the cluster's Client must not be asynchronous")
        yield cluster


def _is_address(cluster: Any) -> bool:
    is_text = isinstance(cluster, str) and not cluster.startswith("local:")
    return is_text and bool(_ADDRESS.fullmatch(cluster))


@contextmanager
def _embedded(workers: int, threads: int | None, dashboard: int | None) -> Iterator[LocalCluster]:
    """Worker processes that listen on loopback only. Margrave's budget replaces Dask's limit."""
    no_pages: dict[str, Any] = {"distributed.scheduler.http.routes": []}
    with (
        dask.config.set(_LOCAL_SETTINGS | (no_pages if dashboard is None else {})),
        LocalCluster(
            n_workers=workers,
            threads_per_worker=threads or max(1, available_cores() // workers),
            processes=True,
            host="127.0.0.1",
            memory_limit=0,
            silence_logs=logging.CRITICAL,
            dashboard_address=f"127.0.0.1:{dashboard or 0}",
            scheduler_kwargs={"dashboard": dashboard is not None},
        ) as cluster,
    ):
        if dashboard and cluster.scheduler.http_server.port != dashboard:  # Dask takes another
            raise OptionError(f"the dashboard's port {dashboard} is in use")
        yield cluster


def _client_of(cluster: Any) -> Client:
    try:
        return Client(cluster, set_as_default=False)
    except (OSError, RuntimeError, TypeError, ValueError) as error:  # the last three are TLS's
        cause = error.__cause__ or error
        raise ClusterError(f"cannot reach the scheduler at {cluster}: {cause}") from None


def present_workers(client: Client) -> list[str]:
    """Their addresses. Waits for one if there is none."""
    try:
        if not (workers := client.nthreads()):
            client.wait_for_workers(1, timeout=_WORKER_SECONDS)
            workers = client.nthreads()
    except TimeoutError:
        raise ClusterError(f"the cluster has had no workers for {_WORKER_SECONDS} s") from None
    except (OSError, AttributeError, RuntimeError):  # a closed client has no scheduler
        raise ClusterError("the connection to the scheduler was lost") from None
    return sorted(workers)


def version_probe() -> Callable[[], str | None]:
    """A function that travels as code, so that it runs even where Margrave is missing."""

    def version() -> str | None:
        try:
            return str(__import__("margrave").__version__)
        except ImportError:
            return None

    return version


def check_version(found: str | None, place: str) -> None:
    if found != margrave.__version__:
        has = f"Margrave {found}" if found else "no Margrave"
        raise ClusterError(f"{place} has {has}; install Margrave {margrave.__version__} there")
