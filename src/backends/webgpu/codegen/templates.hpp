#pragma once

// WGSL has no templates, conditional compilation or unrolling, so the `.wgsl` files have
// these directives, each on a line of its own:
//
//     #include FILE [A [B]]     another file, in which $A and $B stand for the words given
//     #for i COUNT ... #end     the lines for each number below the count, for which $i stands
//     #for i WORD... #end       the lines for each of several words
//     #if A [== | != | < B] ... #elif ... #else ... #end
//     #let NAME WORD            a meaning for a name, in directives only
//
// Directives also know the constants and aliases that earlier lines have defined as one word.

#include <map>
#include <string>
#include <string_view>

namespace plait::detail::webgpu {

/// What $ followed by a small letter, or by some capitals, stands for.
using Substitutions = std::map<std::string, std::string, std::less<>>;

/// A `.wgsl` file, named without its folder or extension, with its directives expanded.
std::string instantiate(std::string_view file, const Substitutions& substitutions);
/// A whole shader: `text` expanded, and joined with the library, keeping only what `main` needs.
std::string link(std::string_view text);
/// `text` expanded, with `_NAME` after each name that it declares, and `u.NAME` for its uniforms.
std::string as_stage(std::string_view text, std::string_view name);
/// Whether the library, which is `prelude`, `integers` and `math`, defines the name.
bool is_in_library(std::string_view name);

}  // namespace plait::detail::webgpu
