/* Objective-C's messages from plain C, for Metal's driver and for its Performance Shaders. */
#pragma once

#include "runtime/gpu/driver.h"
#include "runtime/gpu/loading.h"

#define OBJC_FUNCTIONS(F)                  \
  F(void*, objc_getClass, const char*)     \
  F(void*, sel_registerName, const char*)  \
  F(void, objc_msgSend, void)              \
  F(void*, objc_autoreleasePoolPush, void) \
  F(void, objc_autoreleasePoolPop, void*)

typedef struct {
  OBJC_FUNCTIONS(PLANISH_MEMBER)
} planish_objc;
extern planish_objc planish_rt_objc;

/* objc_msgSend must be called as the method itself is declared. `types` is a parenthesised list of its parameters. */
#define OBJC_PARAMETERS(...) (void*, void*, __VA_ARGS__)
#define OBJC_SEND(result, receiver, selector, types, ...)          \
  ((result(*) OBJC_PARAMETERS types)planish_rt_objc.objc_msgSend)( \
      receiver, planish_rt_objc.sel_registerName(selector), __VA_ARGS__)
#define OBJC_ASK(result, receiver, selector) \
  ((result (*)(void*, void*))planish_rt_objc.objc_msgSend)(receiver, planish_rt_objc.sel_registerName(selector))

static inline void* objc_class(const char* name) { return planish_rt_objc.objc_getClass(name); }
static inline void objc_drop(void* object) { OBJC_ASK(void, object, "release"); }

/* Gives the command buffer for one more command, with no encoder open. */
planish_status planish_rt_metal_commands(planish_queue* queue, void** commands);
