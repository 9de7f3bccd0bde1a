#pragma once

namespace plait::detail {

/// How many threads this process can keep busy: one for each physical core that it may run on, and
/// no more than its cgroup's quota pays for. Hyperthreads count once, since they share the vector
/// units and caches that kernels saturate.
int usable_cores();

/// Asks for the use of AMX's tile registers, which only Linux is asked for.
bool request_tile_registers();

/// Whether this is an Arm processor with the dot products of bytes.
bool has_arm_byte_dots();
/// Whether it also has their matrix products (I8MM), which only Linux is asked about.
bool has_arm_byte_matrices();

}  // namespace plait::detail
