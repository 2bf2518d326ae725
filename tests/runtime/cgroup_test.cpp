#include "runtime/os/cgroup.h"

#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>

namespace planish::test {
namespace {

class Cgroups : public testing::Test {
 protected:
  void SetUp() override { ASSERT_NE(mkdtemp(root_.data()), nullptr); }
  void TearDown() override { std::filesystem::remove_all(root_); }

  void write(const std::string& name, const std::string& text) const {
    const std::filesystem::path path = root_ + name;
    std::filesystem::create_directories(path.parent_path());
    std::ofstream(path) << text << '\n';
  }

  void set_v1_quota(const std::string& group, const std::string& quota) const {
    write("/sys/fs/cgroup/cpu" + group + "/cpu.cfs_quota_us", quota);
    write("/sys/fs/cgroup/cpu" + group + "/cpu.cfs_period_us", "100000");
  }

  std::int64_t of_16_cpus() const { return planish_rt_within_cgroups(root_.c_str(), 16); }

 private:
  std::string root_ = testing::TempDir() + "planish-cgroups-XXXXXX";
};

}  // namespace

TEST_F(Cgroups, Version1IsReadFromOurGroupUpToTheTop) {
  write("/proc/self/cgroup", "5:memory:/" + std::string(2000, 'm') + "\n4:cpuacct,cpu:/a/b\n3:cpuset:/other\n0::/");
  set_v1_quota("", "-1");
  set_v1_quota("/other", "100000");
  EXPECT_EQ(of_16_cpus(), 16);
  set_v1_quota("/a/b", "450000");
  EXPECT_EQ(of_16_cpus(), 5);
  set_v1_quota("/a", "300000");
  EXPECT_EQ(of_16_cpus(), 3);
}

TEST_F(Cgroups, AContainerSeesItsGroupAsTheTop) {
  EXPECT_EQ(of_16_cpus(), 16);
  write("/proc/self/cgroup", "4:cpu,cpuacct:/docker/0123");
  set_v1_quota("", "200000");
  EXPECT_EQ(of_16_cpus(), 2);
}

TEST_F(Cgroups, Version2IsReadFromOurGroupUpToTheTop) {
  write("/proc/self/cgroup", "0::/a/b");
  write("/sys/fs/cgroup/a/b/cpu.max", "max 100000");
  EXPECT_EQ(of_16_cpus(), 16);
  write("/sys/fs/cgroup/a/cpu.max", "125000 50000");
  EXPECT_EQ(of_16_cpus(), 3);
}

}  // namespace planish::test
