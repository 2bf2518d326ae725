// Everything that libplanish offers.
#pragma once

#include "planish/contrib.h"
#include "planish/fast.h"
#include "planish/fft.h"
#include "planish/io.h"
#include "planish/linalg.h"
#include "planish/model.h"
#include "planish/numerics.h"
#include "planish/ops.h"
#include "planish/padding.h"
#include "planish/profile.h"
#include "planish/quantized.h"
#include "planish/random.h"
#include "planish/session.h"
#include "planish/te.h"
#include "planish/tensor_reader.h"
#include "planish/trace.h"
