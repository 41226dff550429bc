"""Changes JSON and MessagePack as data, since nearly every change to their bytes ends at the decoder."""

import json
from contextlib import suppress
from copy import deepcopy
from random import Random

from msgspec import msgpack

ODD = [None, True, 0, -1, 1.5, 2**53, 2**64, 10**400, 1e308, float("nan"), [], {}, [None], [[]], [{}], {"": None}]
ODD += ["", " ", "\0", "\n", "\ud800", "é" * 200, "@seal", "²", "9" * 5000, "null", "[]", "[" * 300 + "]" * 300]
_FORMATS = [(json.loads, lambda value: json.dumps(value).encode()), (msgpack.decode, msgpack.encode)]


def mutate(data, seed, mutate_bytes):
    random = Random(seed)
    for decode, encode in _FORMATS if random.random() < 0.9 else ():
        with suppress(ValueError, TypeError, OverflowError, RecursionError):
            return encode(_change(decode(data), random, mutate_bytes, []))
    return mutate_bytes(data)


def _places(value):
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    for key in keys:
        yield value, key
        yield from _places(value[key])


def _change(value, random, mutate_bytes, donors):
    top = [value]
    places = list(_places(top))
    donors = donors + places
    holder, key = random.choice(places)
    old, roll = holder[key], random.random()
    source, other = random.choice([each for each in donors if each[1] == key] if random.random() < 0.5 else donors)
    borrowed = deepcopy(source[other])
    if isinstance(old, str) and old[:2] in ('{"', "[{") and roll < 0.8:  # leaves and attributes hold JSON as text
        changed = _change(json.loads(old), random, mutate_bytes, donors)
        holder[key] = json.dumps(changed, separators=(",", ":"), sort_keys=True)
    elif isinstance(old, str) and roll < 0.2:
        holder[key] = mutate_bytes(old.encode(errors="replace")).decode(errors="replace")
    elif isinstance(old, bytes) and roll < 0.7:
        holder[key] = mutate_bytes(old)
    elif roll < 0.3 and holder is not top:
        del holder[key]
    elif roll < 0.45 and holder is not top:
        if isinstance(holder, list):
            holder.insert(key, borrowed)
        else:
            holder[str(other)] = borrowed
    else:
        holder[key] = borrowed if roll < 0.7 else random.choice(ODD)
    return top[0]
