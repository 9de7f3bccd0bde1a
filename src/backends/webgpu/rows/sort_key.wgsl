// Sort keys: maps an element to an unsigned integer whose ascending order is the order wanted.

fn key_float32(x: f32) -> uint64 { return uint64(select(rank(x), 0xFFFFFFFFu, is_nan(x)), 0u); }
fn key_int32(x: i32) -> uint64 { return uint64(bitcast<u32>(x) ^ SIGN, 0u); }
fn key_uint32(x: u32) -> uint64 { return uint64(x, 0u); }
fn key_int64(x: int64) -> uint64 { return x ^ uint64(0u, SIGN); }
fn key_uint64(x: uint64) -> uint64 { return x; }

fn key_of(x: Element) -> uint64 { return key_$A(x) ^ uint64(u.flipped); }
