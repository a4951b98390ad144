#!/usr/bin/env bash
# Uploads an array, computes on it, downloads the result and times a transfer, with grpcurl and jq.
set -euo pipefail

call() {
  grpcurl -plaintext -d "$2" "${GPUFERRY_SERVER:-127.0.0.1:7455}" "gpuferry.v1.GpuFerry/$1"
}

# JSON carries bytes as base64. These are 1, 2 and 3 as little-endian float32.
data=$(printf '\x00\x00\x80\x3f\x00\x00\x00\x40\x00\x00\x40\x40' | base64)
id=$(call Upload '{"create": {"dtype": "DTYPE_FLOAT32", "shape": [3]}, "data": "'"$data"'"}' |
  jq -r .buffer.id)
trap 'call FreeBuffer "{\"buffer_id\": \"$id\"}" >/dev/null' EXIT

call FusedMultiplyAdd '{"a": {"buffer_id": "'"$id"'"}, "b": {"floats": [4, 5, 6]},
  "c": {"floats": [7, 8, 9]}, "output_buffer_id": "'"$id"'"}' >/dev/null

call Download '{"range": {"buffer_id": "'"$id"'"}}' |
  jq -r '.data // empty' | base64 --decode | od -An -f | xargs echo 'a * b + c ='

call MeasureTransfers '{"sizes_bytes": [1048576], "directions": ["DIRECTION_ROUND_TRIP"],
  "host_memory": ["HOST_MEMORY_PINNED"]}' |
  jq -r '"1 MiB there and back (\(.backend)): \(.results[0].time.mean_ms * 1000 | round / 1000) ms"'
