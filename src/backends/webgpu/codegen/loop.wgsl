// The loop $X over $OPERANDS operands. Each axis, the innermost first, has $ROWS rows of the table:
// the operands' strides, and then its size.

alias $X_Offsets = array<u32, $OPERANDS>;

fn $X_offsets(position: u32) -> $X_Offsets {
  var offsets = $X_Offsets();
  var rest = position;
  var row = u.$X_first;
#if $NESTED
  for (; row < u.$X_last; row += $ROWS) {
    let size = u.table[row + $OPERANDS / 4][$OPERANDS % 4];
    let outer = rest / size;
#for k $OPERANDS
    offsets[$k] += (rest - outer * size) * u.table[row + $k / 4][$k % 4];
#end
    rest = outer;
  }
#end
#for k $OPERANDS
  offsets[$k] += rest * u.table[u.$X_last + $k / 4][$k % 4];
#end
  return offsets;
}
