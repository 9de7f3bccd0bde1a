#pragma once

// All of Plait.

#include "plait/autograd.hpp"
#include "plait/creation.hpp"
#include "plait/dlpack.hpp"
#include "plait/elementwise.hpp"
#include "plait/fuse.hpp"
#include "plait/indexing.hpp"
#include "plait/io.hpp"
#include "plait/manipulation.hpp"
#include "plait/nn.hpp"
#include "plait/operators.hpp"
#include "plait/optim.hpp"
#include "plait/products.hpp"
#include "plait/random.hpp"
#include "plait/reduction.hpp"
#include "plait/runtime.hpp"
#include "plait/scan.hpp"
#include "plait/sorting.hpp"
#include "plait/tensor.hpp"
