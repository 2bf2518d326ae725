// An evaluated array does not know where its values came from. So that exporting a traced function never writes over
// the file of its weights, `load` keeps a list of the files that it opened last.
#pragma once

#include "base/input_log.h"

namespace planish::lazy {

void remember_loaded(const std::vector<OpenedFile>& files);
/// The loaded files that have not changed since.
std::vector<OpenedFile> loaded_files();

}  // namespace planish::lazy
