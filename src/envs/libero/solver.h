#pragma once

#include <mujoco/mujoco.h>

#include <array>
#include <cstdint>
#include <span>
#include <vector>

namespace sinew::libero {

/// Minimises the convex cost that `mj_fwdConstraint` does, also by Newton's method, but for each
/// island of kinematic trees that touch by itself. An island has a few degrees of freedom, which
/// suits dense algebra, and an easy one does not iterate for the sake of a hard one.
class IslandSolver {
 public:
  /// `model` must outlive this object, and have sparse Jacobians and no equality constraints.
  explicit IslandSolver(const mjModel& model);

  /// Sets `qacc`, `qacc_warmstart` and `qfrc_constraint` from the constraints and `qfrc_smooth`.
  /// They are 0 for bodies that are not `moving`, which must not touch any that is.
  void solve(mjData& data, std::span<const std::uint8_t> moving);

 private:
  static constexpr int kMaxRows = 6;

  /// One limit, dry joint or contact: rows of the Jacobian that have the same columns.
  struct Constraint {
    int row = 0;
    int rows = 1;
    std::span<const int> dofs;
    const double* jacobian = nullptr;
    /// By how much its acceleration exceeds the reference, and that of the search direction.
    std::array<double, kMaxRows> excess;
    std::array<double, kMaxRows> direction;
    /// At the point last tried: the force, and minus its derivative, `rows` by `rows`.
    std::array<double, kMaxRows> force;
    std::array<double, kMaxRows * kMaxRows> stiffness;
  };

  [[nodiscard]] int island_of(int dof) const;
  void gather(int island, const mjData& data);
  void minimise(const mjData& data);
  /// Tries the point `step` along the search direction.
  static void respond(Constraint& constraint, const mjData& data, double step);
  static void respond_in_cone(Constraint& constraint, const mjData& data, double step);
  void multiply(const Constraint& constraint, std::span<const double> vector, double* result) const;
  /// Returns the largest acceleration that is still unexplained.
  double find_gradient();
  template <int Rows>
  void add_stiffness(const Constraint& constraint);
  void find_direction();
  double search_line(const mjData& data);

  const mjModel* model_;
  /// For each tree, another of its island, or itself if it stands for the island.
  std::vector<int> joined_to_;

  /// The present island. Vectors and matrices are in the order of `dofs_`.
  std::vector<int> dofs_;
  std::vector<int> position_of_dof_;
  std::vector<Constraint> constraints_;
  std::vector<double> inertia_;
  std::vector<double> hessian_;
  std::vector<double> acceleration_;
  /// The inertia times the acceleration, less the smooth forces.
  std::vector<double> imbalance_;
  std::vector<double> constraint_force_;
  std::vector<double> direction_;
  std::vector<double> pushed_;
};

}  // namespace sinew::libero
