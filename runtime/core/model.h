/* The members of planish_api for a model: its code for this CPU, its weights, and the names in it. */
#pragma once

#include "runtime/core/program.h"

/* The library's own model_create passes its program. */
planish_status planish_rt_model_create(const planish_program* program, const planish_model_options* options,
                                       planish_model** model);
void planish_rt_model_destroy(planish_model* model);
planish_status planish_rt_find_input(const planish_model* model, const char* name, int64_t* index);
planish_status planish_rt_find_output(const planish_model* model, const char* name, int64_t* index);
planish_status planish_rt_find_entry(const planish_model* model, const char* name, int64_t* index);
