#include "runtime/core/pool.h"

#include <gtest/gtest.h>
#include <sched.h>

#include <atomic>
#include <thread>

#include "runtime/os/cpu.h"

namespace planish {
namespace {

/// Counts in plain memory, so that ThreadSanitizer judges the pool's ordering.
struct Tally {
  std::vector<int> by_index;
  std::vector<std::int64_t> by_worker;
};

bool visits_each_index_once(std::int64_t count, std::int64_t threads) {
  Tally tally{std::vector<int>(count), std::vector<std::int64_t>(threads)};
  const planish_task task = [](void* closure, std::int64_t index, std::int64_t worker) {
    ++static_cast<Tally*>(closure)->by_index.at(index);
    ++static_cast<Tally*>(closure)->by_worker.at(worker);
  };
  planish_shared_parallel_for(nullptr, task, &tally, count, threads);
  std::int64_t total = 0;
  for (const std::int64_t share : tally.by_worker) total += share;
  return total == count && tally.by_index == std::vector<int>(count, 1);
}

/// Returns only if two tasks run at the same time.
void meet_a_worker() {
  std::atomic<int> arrived = 0;
  const planish_task task = [](void* closure, std::int64_t, std::int64_t) {
    auto& count = *static_cast<std::atomic<int>*>(closure);
    for (++count; count < 2;) std::this_thread::yield();
  };
  planish_shared_parallel_for(nullptr, task, &arrived, 2, 2);
  EXPECT_EQ(arrived, 2);
}

}  // namespace

TEST(Pool, VisitsEachIndexOnce) {
  for (const std::int64_t threads : {1, 2, 3, 7}) {
    for (const std::int64_t count : {0, 1, 2, 7, 33, 10000}) EXPECT_TRUE(visits_each_index_once(count, threads));
  }
}

TEST(Pool, ServesManyCallersAtOnce) {
  std::vector<std::jthread> callers(6);
  for (std::jthread& caller : callers) {
    caller = std::jthread([] {
      for (int round = 0; round < 2000; ++round)
        ASSERT_TRUE(visits_each_index_once(1 + round * 7 % 500, 2 + round % 3));
    });
  }
}

TEST(Pool, WakesItsSleepingWorkers) {
  for (int round = 0; round < 20; ++round) {
    meet_a_worker();
    std::this_thread::sleep_for(std::chrono::microseconds(100 * round));
  }
}

TEST(Cpu, CountFollowsTheAffinityMask) {
  std::jthread([] {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    ASSERT_EQ(sched_setaffinity(0, sizeof one, &one), 0);
    EXPECT_EQ(planish_rt_available_cpus(), 1);
  }).join();
}

#ifdef __x86_64__
TEST(Cpu, FeaturesAgreeWithTheCompilersOwnCheck) {
  EXPECT_EQ(planish_rt_cpu_has("avx2", 4), __builtin_cpu_supports("avx2") != 0);
  EXPECT_EQ(planish_rt_cpu_has("fma", 3), __builtin_cpu_supports("fma") != 0);
  EXPECT_EQ(planish_rt_cpu_has("avx512vl", 8), __builtin_cpu_supports("avx512vl") != 0);
  EXPECT_FALSE(planish_rt_cpu_has("neon", 4));
}
#endif

}  // namespace planish
