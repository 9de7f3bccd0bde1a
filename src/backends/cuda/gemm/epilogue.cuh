// The generated program that finishes a product. Its first input is the sums, and its other
// operands lie over [batch, rows, columns], with their lanes along the columns. The constants have
// a bit for each operand whose step is known.

struct Epilogue {
  struct Place {
    Index offsets[OPERANDS];
  };

  // Inputs as words, which the compiler does not take apart, and so does not wait for, until they
  // are used.
  struct Loaded {
    uint32 words[sizeof(Inputs) / 4];
  };

  Place at(int batch, int row, int column) const {
    Place place;
#pragma unroll
    for (int i = 0; i < OPERANDS; ++i) {
      const auto is = [&](int bits) { return i < 31 && bits >> i & 1; };
      const Index down = is(SAME_DOWN) ? 0 : row_steps[i];
      const Index across = is(SAME_ACROSS) ? 0 : is(CONTIGUOUS_ACROSS) ? 1 : operands.lane_steps[i];
      place.offsets[i] = batch * Index(batch_steps[i]) + row * down + column * across;
    }
    return place;
  }

  // Starts to read all inputs but those that the kernel has.
  Loaded load(const Place& place) const {
    Inputs inputs = {};
    load_inputs(inputs, operands, place.offsets);
    return bitcast<Loaded>(inputs);
  }

  Outputs evaluate(Inputs inputs, const Vector<Sum, LANES>& sums) const {
    inputs.x0 = bitcast<decltype(inputs.x0)>(sums);  // A plain copy has them as integers.
    Outputs outputs;
    compute(outputs, inputs, operands);
    return outputs;
  }

  void finish(const Loaded& loaded, const Vector<Sum, LANES>& sums, const Place& place) const {
    store_outputs(evaluate(bitcast<Inputs>(loaded), sums), operands, place.offsets);
  }

  Operands operands;
  int64 batch_steps[OPERANDS], row_steps[OPERANDS];
};
