"""Reads PyTorch's flight recorders, which keep the last collectives of NCCL and of Gloo."""

import json
import sys
from typing import Any

DUMPS = ("_dump_nccl_trace_json", "_dump_fr_trace_json")


def dumps(with_collectives: bool) -> dict[str, Any]:
    c10d = sys.modules.get("torch._C._distributed_c10d")
    return {
        name: json.loads(getattr(c10d, name)(includeCollectives=with_collectives))
        for name in DUMPS
        if hasattr(c10d, name)
    }


def counters() -> tuple[int, bool, bool]:
    """Returns how many collectives were enqueued, if one is unfinished, and if NCCL is in use."""
    enqueued, unfinished, on_gpu = 0, False, False
    for name, dump in dumps(with_collectives=False).items():
        for group in (dump.get("pg_status") or {}).values():
            last = int(group["last_enqueued_collective"])
            enqueued += max(last, 0)
            unfinished |= last > int(group["last_completed_collective"])
            on_gpu |= "nccl" in name
    return enqueued, unfinished, on_gpu


def entries() -> list[tuple[Any, Any]]:
    """Returns each recorded collective with the groups, oldest first. It takes 50 ms or so."""
    found = [
        (entry, dump["pg_config"])
        for dump in dumps(with_collectives=True).values()
        for entry in dump.get("entries", [])
    ]
    return sorted(found, key=lambda pair: pair[0]["time_created_ns"])


def oldest_unfinished() -> dict[str, Any]:
    """Describes the collective in which this rank waits, or returns {}."""
    for entry, groups in entries():
        if not entry["retired"] and entry["state"] != "completed":
            return described(entry, groups)
    return {}


def latest() -> dict[str, Any]:
    found = entries()
    return described(*found[-1]) if found else {}


def described(entry: Any, groups: Any) -> dict[str, Any]:
    group = entry["process_group"][0]
    types, sizes = entry["input_dtypes"], entry["input_sizes"]
    return {
        "name": entry["profiling_name"],
        "group": group,
        "members": json.loads(groups.get(group, {}).get("ranks") or "[]"),
        "number": entry["p2p_seq_id" if entry["is_p2p"] else "collective_seq_id"],
        "shape": f"{types[0].lower()} {sizes[0]}" if sizes else "",
    }
