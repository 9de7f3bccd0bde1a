// The binding $B: a buffer, or $WINDOWS neighbouring windows of one that is too long to bind whole.
// It is an array of units of $WORDS words, or of atomic words if that is 0. A read may take any
// piece of a unit, but a write takes a whole one.

#if $WORDS == 0
alias $B_Unit = u32;
alias $B_Stored = atomic<u32>;
#elif $WORDS == 1
alias $B_Unit = u32;
alias $B_Stored = u32;
#else
alias $B_Unit = vec$WORDS<u32>;
alias $B_Stored = $B_Unit;
#end

#for w $WINDOWS
@group(0) @binding($FIRST + $w) var<storage, $MODE> $B_$w: array<$B_Stored>;
#end

fn $B_read(at: u32) -> $B_Unit {
  var unit = $B_Unit();
#for w $WINDOWS
  if (($WINDOWS == 1) | ((at >> $SHIFT) == $w)) {
#if $WORDS == 0
    unit = atomicLoad(&$B_$w[at - ($wu << $SHIFT)]);
#else
    unit = $B_$w[at - ($wu << $SHIFT)];
#end
  }
#end
  return unit;
}

fn $B_write(at: u32, unit: $B_Unit) {
#for w $WINDOWS
  if (($WINDOWS == 1) | ((at >> $SHIFT) == $w)) {
#if $WORDS == 0
    atomicStore(&$B_$w[at - ($wu << $SHIFT)], unit);
#else
    $B_$w[at - ($wu << $SHIFT)] = unit;
#end
  }
#end
}

#if $WORDS < 2
fn $B_word(at: u32) -> u32 { return $B_read(at); }
fn $B_pair(at: u32) -> vec2<u32> { return vec2($B_read(2u * at), $B_read(2u * at + 1u)); }
fn $B_set_pair(at: u32, pair: vec2<u32>) {
  $B_write(2u * at, pair.x);
  $B_write(2u * at + 1u, pair.y);
}
#elif $WORDS == 2
fn $B_word(at: u32) -> u32 { return $B_read(at >> 1u)[at & 1u]; }
fn $B_pair(at: u32) -> vec2<u32> { return $B_read(at); }
fn $B_set_pair(at: u32, pair: vec2<u32>) { $B_write(at, pair); }
#else
fn $B_word(at: u32) -> u32 { return $B_read(at >> 2u)[at & 3u]; }
fn $B_pair(at: u32) -> vec2<u32> {
  let quad = $B_read(at >> 1u);
  return select(quad.xy, quad.zw, (at & 1u) != 0u);
}
#end

#if $WORDS == 4
fn $B_quad(at: u32) -> vec4<u32> { return $B_read(at); }
fn $B_set_quad(at: u32, quad: vec4<u32>) { $B_write(at, quad); }
#else
fn $B_quad(at: u32) -> vec4<u32> { return vec4($B_pair(2u * at), $B_pair(2u * at + 1u)); }
fn $B_set_quad(at: u32, quad: vec4<u32>) {
  $B_set_pair(2u * at, quad.xy);
  $B_set_pair(2u * at + 1u, quad.zw);
}
#end

#if $WORDS == 0
#for f Add Xor Exchange
fn $B_$f(at: u32, word: u32) -> u32 {
  var old = 0u;
#for w $WINDOWS
  if (($WINDOWS == 1) | ((at >> $SHIFT) == $w)) {
    old = atomic$f(&$B_$w[at - ($wu << $SHIFT)], word);
  }
#end
  return old;
}
#end

// A weak compare-and-swap: writes the word if it still is `old`, but may fail spuriously.
fn $B_replace(at: u32, old: u32, word: u32) -> bool {
  var is_done = false;
#for w $WINDOWS
  if (($WINDOWS == 1) | ((at >> $SHIFT) == $w)) {
    is_done = atomicCompareExchangeWeak(&$B_$w[at - ($wu << $SHIFT)], old, word).exchanged;
  }
#end
  return is_done;
}
#end
