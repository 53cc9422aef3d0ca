"""Searching every file of a home and a bucket for a value."""

import gzip
import io

import polars as pl
import safetensors.numpy

import buckets


def readable(name, content):
    """Return what a file holds, unpacked as far as a search for a value needs."""
    if name.endswith(".parquet"):
        return repr(pl.read_parquet(io.BytesIO(content)).rows()).encode()
    if name.endswith("model.gz") and (content := gzip.decompress(content))[8:10] == b'{"':
        return repr({k: v.tolist() for k, v in safetensors.numpy.load(content).items()}).encode()
    return content


def holders(home, url, *values):
    files = {str(p.relative_to(home)): p.read_bytes() for p in home.rglob("*") if p.is_file()}
    for name in [name for name in files if name.startswith("cache/") and "/contents/" in name]:
        is_parquet = files[name].startswith(b"PAR1")
        files[name + ".parquet" * is_parquet] = files.pop(name)
    files |= buckets.objects(url) if url else {}
    found = {name: readable(name, content) for name, content in files.items()}
    return {name for name, text in found.items() if any(str(v).encode() in text for v in values)}
