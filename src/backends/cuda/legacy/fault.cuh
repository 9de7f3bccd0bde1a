// Where a kernel reports the first index that was out of range. See `add_fault_arguments`.
struct Faults {
  // In host memory: `IndexFault`.
  struct Record {
    int64 index, size;
    uint64 function;
    uint64 is_set;
  };

  void report(int64 index, int64 size) const {
    if (atomicExch(claim, 1) != 0) return;
    record->index = index;
    record->size = size;
    record->function = function;
    __threadfence_system();
    record->is_set = 1;
  }

  // The index counted from the start, or 0 if it had to be reported.
  int64 resolve(int64 index, int64 size) const {
    if (index >= -size && index < size) return index < 0 ? index + size : index;
    report(index, size);
    return 0;
  }

  uint32* claim;
  volatile Record* record;
  uint64 function;
};
