"""Times the generation of TOSA's test data beside Arm's library."""

import time
from statistics import median
from typing import Any

from bench.race import describe_setup, print_table
from bench.tosa_libraries import OURS, buffer_for, config_of, generate_into, theirs

ROUNDS = 3
SHAPE = [1, 10_000, 10_000]


def pseudo_random(kind: str, *ends: str) -> dict[str, Any]:
    return {"generator": "PSEUDO_RANDOM", "data_type": kind, "pseudo_random_info": {"rng_seed": 1, "range": ends}}


def dot_product(number: int) -> dict[str, Any]:
    info = {"s": number, "ks": SHAPE[-1], "acc_type": "FP32", "out_type": "FP32"}
    return {"generator": "DOT_PRODUCT", "data_type": "FP32", "op": "MATMUL", "dot_product_info": info}


ENTRIES = {
    "FP32 in a narrow range": pseudo_random("FP32", "-1", "1"),
    "FP32 in a wide range": pseudo_random("FP32", "-1e38", "1e38"),
    "FP16": pseudo_random("FP16", "-1", "1"),
    "FP8E4M3": pseudo_random("FP8E4M3", "-1", "1"),
    "INT8": pseudo_random("INT8", "-128", "127"),
    **{f"dot product, set {number}": dot_product(number) for number in range(6)},
    "full range": {"generator": "FULL_RANGE", "data_type": "FP16"},
    "special": {"generator": "SPECIAL", "data_type": "FP32"},
    "fixed": {"generator": "FIXED_DATA", "data_type": "FP32", "fixed_data_info": {"data": [1]}},
}


def race(name: str) -> list[str]:
    entry = ENTRIES[name] | {"shape": SHAPE}
    buffer = buffer_for(entry)
    times: list[list[float]] = [[], []]
    for _ in range(ROUNDS):
        for library, own in zip((OURS, theirs("generate")), times, strict=True):
            began = time.perf_counter()
            if not generate_into(library, config_of(entry), "x", buffer):
                raise RuntimeError(f"{library} refused {entry}")
            own.append(time.perf_counter() - began)
    ours, arms = map(median, times)
    return [name, f"{ours:.2f}", f"{arms:.2f}", f"{arms / ours:.1f}x"]


if __name__ == "__main__":
    print(describe_setup([]))
    print_table("Seconds for 100 million values.", ["data", "Planish", "Arm", "ratio"], map(race, ENTRIES))
