#include "base/parallel.h"

#include <gtest/gtest.h>

#include <atomic>
#include <stdexcept>
#include <thread>

namespace planish {
namespace {

TEST(BackgroundTasks, RunEachTaskOnce) {
  for (const std::size_t count : {0, 1, 100}) {
    std::vector<int> calls(count);
    BackgroundTasks tasks;
    for (int& counter : calls) tasks.add([&counter] { ++counter; });
    tasks.finish();
    EXPECT_EQ(calls, std::vector(count, 1));
  }
}

TEST(BackgroundTasks, GiveBackTheFirstFailureByNumber) {
  for (int round = 0; round < 50; ++round) {
    BackgroundTasks tasks;
    for (int number = 0; number < 100; ++number) {
      tasks.add([number] {
        if (number >= 7) throw std::runtime_error(std::to_string(number));
      });
    }
    try {
      tasks.finish();
      FAIL() << "nothing was thrown";
    } catch (const std::runtime_error& error) {
      EXPECT_STREQ(error.what(), "7");
    }
  }
}

TEST(BackgroundTasks, LeaveNoneRunningWhenAbandoned) {
  std::atomic<int> started = 0;
  std::atomic<int> ended = 0;
  {
    BackgroundTasks tasks;
    for (int number = 0; number < 1000; ++number) {
      tasks.add([&] {
        ++started;
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
        ++ended;
      });
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  EXPECT_EQ(started, ended);
}

}  // namespace
}  // namespace planish
