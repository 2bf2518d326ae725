#include "base/error.h"

namespace planish {

void fail_check(const char* condition, const char* file, int line) {
  throw InternalError("{}:{}: expected {}", file, line, condition);
}

}  // namespace planish
