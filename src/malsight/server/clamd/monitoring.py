"""Formats the replies to `VERSION` and `STATS`, as ClamAV's session.c and thrmgr.c do."""

import time
import zlib

from malsight.server.service import Service
from malsight.version import __version__

# The ClamAV release whose protocol is implemented. Clients compare it with a minimum version.
_PROTOCOL_VERSION = "1.5.0"
_MAX_SIGNED_INT32 = 0x7FFFFFFF
_MEBIBYTE = 1 << 20


def format_version(service: Service) -> str:
    """Format the reply to `VERSION`.

    Args:
        service: The running service.

    Returns:
        `ClamAV ENGINE/NUMBER/DATE`. The number changes with the model and the hash lists, so
        that clients can key a cache on it. The date is that of the newest of those files.
    """
    identity = f"{service.scanner.model.name!a} {service.file_versions}"
    database_number = zlib.crc32(identity.encode()) & _MAX_SIGNED_INT32
    modification_times = [version.modification_time for version in service.file_versions]
    database_date = time.ctime(max(modification_times, default=None))
    return f"ClamAV {_PROTOCOL_VERSION}-malsight-{__version__}/{database_number}/{database_date}"


def format_stats(service: Service) -> str:
    """Format the reply to `STATS`, in which each worker process counts as a thread.

    Args:
        service: The running service.

    Returns:
        The lines up to `END`, without the terminator.
    """
    worker_count = service.request_queue.worker_count
    request_count = len(service.request_queue)
    idle_count = max(worker_count - request_count, 0)
    waiting_count = max(request_count - worker_count, 0)
    lines = [
        "POOLS: 1",
        "",
        "STATE: VALID PRIMARY",
        # Idle workers never time out.
        f"THREADS: live {worker_count}  idle {idle_count} max {worker_count} idle-timeout 0",
        f"QUEUE: {waiting_count} items",
        # ClamAV always lists this command as a task, and clients expect the line.
        "\tSTATS 0.000000 ",
        "",
        _format_memory_stats(service),
        "END",
    ]
    return "\n".join(lines)


def _format_memory_stats(service: Service) -> str:
    """Report the main process as the heap, and the model as the signature pool."""
    resident_size = service.metrics.get_resident_size()
    if resident_size is None:
        heap = "heap N/A mmap N/A used N/A free N/A releasable N/A"
    else:
        resident = _format_mebibytes(resident_size)
        heap = f"heap {resident} mmap 0.000M used {resident} free 0.000M releasable 0.000M"
    model_size = _format_mebibytes(service.scanner.model.size)
    return f"MEMSTATS: {heap} pools 1 pools_used {model_size} pools_total {model_size}"


def _format_mebibytes(size: float) -> str:
    return f"{size / _MEBIBYTE:.3f}M"
