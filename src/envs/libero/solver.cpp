#include "envs/libero/solver.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "envs/libero/matrix.h"

namespace sinew::libero {
namespace {

/// In metres or radians a second squared. It is far tighter than MuJoCo's own tolerance, which the
/// reference in effect tightens too, by solving each substep more than once.
constexpr double kAccelerationTolerance = 1e-8;
/// The share of the first slope at which a line search ends.
constexpr double kSlopeTolerance = 1e-3;

double inner_product(const double* a, const double* b, int count) {
  return std::inner_product(a, a + count, b, 0.0);
}

/// Overwrites `vector` with the solution, and the lower triangle of `matrix` with its Cholesky
/// factor, whose diagonal is inverted.
void solve_in_place(std::span<double> matrix, std::span<double> vector) {
  const int size = static_cast<int>(vector.size());
  for (int i = 0; i < size; ++i) {
    double* row = &matrix[i * size];
    for (int j = 0; j < i; ++j) {
      const double* above = &matrix[j * size];
      row[j] = (row[j] - inner_product(row, above, j)) * above[j];
    }
    row[i] = 1 / std::sqrt(std::max(row[i] - inner_product(row, row, i), mjMINVAL));
    vector[i] = (vector[i] - inner_product(row, vector.data(), i)) * row[i];
  }
  for (int i = size - 1; i >= 0; --i) {
    vector[i] *= matrix[i * size + i];
    for (int j = 0; j < i; ++j) vector[j] -= matrix[i * size + j] * vector[i];
  }
}

}  // namespace

IslandSolver::IslandSolver(const mjModel& model)
    : model_(&model), joined_to_(model.ntree), position_of_dof_(model.nv) {}

void IslandSolver::solve(mjData& data, std::span<const std::uint8_t> moving) {
  std::iota(joined_to_.begin(), joined_to_.end(), 0);
  for (int row = 0; row < data.nefc; ++row) {
    const int* dofs = data.efc_J_colind + data.efc_J_rowadr[row];
    const int first = island_of(dofs[0]);
    const int last = island_of(dofs[data.efc_J_rownnz[row] - 1]);
    joined_to_[std::max(first, last)] = std::min(first, last);
  }
  mju_zero(data.qacc, model_->nv);
  mju_zero(data.qfrc_constraint, model_->nv);
  for (int dof = 0, island = -1; dof < model_->nv; ++dof) {
    if (island_of(dof) <= island || moving[model_->dof_bodyid[dof]] == 0) continue;
    island = island_of(dof);
    gather(island, data);
    minimise(data);
    for (std::size_t i = 0; i < dofs_.size(); ++i) {
      data.qacc[dofs_[i]] = acceleration_[i];
      data.qfrc_constraint[dofs_[i]] = constraint_force_[i];
    }
  }
  mju_copy(data.qacc_warmstart, data.qacc, model_->nv);
}

int IslandSolver::island_of(int dof) const {
  int tree = model_->dof_treeid[dof];
  while (joined_to_[tree] != tree) tree = joined_to_[tree];
  return tree;
}

void IslandSolver::gather(int island, const mjData& data) {
  dofs_.clear();
  for (int dof = 0; dof < model_->nv; ++dof) {
    if (island_of(dof) != island) continue;
    position_of_dof_[dof] = static_cast<int>(dofs_.size());
    dofs_.push_back(dof);
  }
  const int size = static_cast<int>(dofs_.size());
  inertia_.assign(dofs_.size() * size, 0);
  for (auto* vector : {&acceleration_, &imbalance_, &constraint_force_, &direction_, &pushed_}) {
    vector->resize(size);
  }
  for (int i = 0; i < size; ++i) {
    const double* entry = data.qM + model_->dof_Madr[dofs_[i]];
    for (int dof = dofs_[i]; dof >= 0; dof = model_->dof_parentid[dof]) {
      const int j = position_of_dof_[dof];
      inertia_[i * size + j] = inertia_[j * size + i] = *entry++;
    }
    acceleration_[i] = data.qacc_warmstart[dofs_[i]];
  }
  for (int i = 0; i < size; ++i) {
    imbalance_[i] =
        inner_product(&inertia_[i * size], acceleration_.data(), size) - data.qfrc_smooth[dofs_[i]];
  }

  constraints_.clear();
  for (int row = 0, rows = 1; row < data.nefc; row += rows) {
    rows = data.efc_type[row] == mjCNSTR_CONTACT_ELLIPTIC ? data.contact[data.efc_id[row]].dim : 1;
    const int address = data.efc_J_rowadr[row];
    if (island_of(data.efc_J_colind[address]) != island) continue;
    Constraint& constraint = constraints_.emplace_back();
    constraint.row = row;
    constraint.rows = rows;
    constraint.dofs = std::span(data.efc_J_colind + address, data.efc_J_rownnz[row]);
    constraint.jacobian = data.efc_J + address;
    multiply(constraint, acceleration_, constraint.excess.data());
    for (int i = 0; i < rows; ++i) constraint.excess[i] -= data.efc_aref[row + i];
    respond(constraint, data, 0);
  }
}

void IslandSolver::minimise(const mjData& data) {
  double moved = std::numeric_limits<double>::infinity();
  // Stiff contacts can leave more rounding in the gradient than is tolerated. Steps then vanish.
  for (int iteration = 0; find_gradient() > kAccelerationTolerance &&
                          moved > kAccelerationTolerance && iteration < model_->opt.iterations;
       ++iteration) {
    find_direction();
    const double step = search_line(data);
    moved = 0;
    for (std::size_t i = 0; i < dofs_.size(); ++i) {
      acceleration_[i] += step * direction_[i];
      imbalance_[i] += step * pushed_[i];
      moved = std::max(moved, std::abs(direction_[i]));
    }
    for (Constraint& constraint : constraints_) {
      for (int i = 0; i < constraint.rows; ++i) {
        constraint.excess[i] += step * constraint.direction[i];
      }
    }
  }
}

void IslandSolver::respond(Constraint& constraint, const mjData& data, double step) {
  if (constraint.rows > 1) {
    respond_in_cone(constraint, data, step);
    return;
  }
  const int row = constraint.row;
  const double spring = -data.efc_D[row] * (constraint.excess[0] + step * constraint.direction[0]);
  const double loss = data.efc_frictionloss[row];
  const bool dry = data.efc_type[row] == mjCNSTR_FRICTION_DOF;
  constraint.force[0] = dry ? std::clamp(spring, -loss, loss) : std::max(spring, 0.0);
  constraint.stiffness[0] = constraint.force[0] == spring ? data.efc_D[row] : 0;
}

void IslandSolver::respond_in_cone(Constraint& constraint, const mjData& data, double step) {
  const int rows = constraint.rows;
  const mjContact& contact = data.contact[data.efc_id[constraint.row]];
  const double* springs = data.efc_D + constraint.row;
  const double mu = contact.mu;
  std::array<double, kMaxRows> excess{};
  for (int i = 0; i < rows; ++i) excess[i] = constraint.excess[i] + step * constraint.direction[i];
  // Scaled by the coefficients of friction, the cone is round.
  const double normal = mu * excess[0];
  std::array<double, kMaxRows> slip{};
  for (int i = 1; i < rows; ++i) slip[i] = contact.friction[i - 1] * excess[i];
  const double tangent = std::sqrt(inner_product(slip.data(), slip.data(), rows));

  std::fill_n(constraint.stiffness.begin(), rows * rows, 0.0);
  const bool parting = normal >= mu * tangent;
  if (parting || mu * normal + tangent <= 0) {
    for (int i = 0; i < rows; ++i) {
      constraint.stiffness[i * rows + i] = parting ? 0 : springs[i];
      constraint.force[i] = -constraint.stiffness[i * rows + i] * excess[i];
    }
    return;
  }

  // Sliding: the cost is a spring on `depth`, whose gradient is `slope`.
  const double spring = springs[0] / (mu * mu * (1 + mu * mu));
  const double depth = normal - mu * tangent;
  const double bend = -spring * depth * mu / tangent;
  std::array<double, kMaxRows> slope{mu};
  for (int i = 1; i < rows; ++i) {
    slip[i] *= contact.friction[i - 1] / tangent;
    slope[i] = -mu * slip[i];
    constraint.stiffness[i * rows + i] = bend * contact.friction[i - 1] * contact.friction[i - 1];
  }
  for (int i = 0; i < rows; ++i) {
    constraint.force[i] = -spring * depth * slope[i];
    for (int j = 0; j < rows; ++j) {
      constraint.stiffness[i * rows + j] += spring * slope[i] * slope[j] - bend * slip[i] * slip[j];
    }
  }
}

void IslandSolver::multiply(const Constraint& constraint, std::span<const double> vector,
                            double* result) const {
  const double* entry = constraint.jacobian;
  for (int i = 0; i < constraint.rows; ++i) {
    double sum = 0;
    for (const int dof : constraint.dofs) sum += *entry++ * vector[position_of_dof_[dof]];
    result[i] = sum;
  }
}

double IslandSolver::find_gradient() {
  std::ranges::fill(constraint_force_, 0.0);
  for (const Constraint& constraint : constraints_) {
    const double* entry = constraint.jacobian;
    for (const double force : std::span(constraint.force).first(constraint.rows)) {
      for (const int dof : constraint.dofs) {
        constraint_force_[position_of_dof_[dof]] += *entry++ * force;
      }
    }
  }
  double largest = 0;
  for (std::size_t i = 0; i < dofs_.size(); ++i) {
    direction_[i] = constraint_force_[i] - imbalance_[i];
    largest = std::max(largest, std::abs(direction_[i]) / inertia_[i * dofs_.size() + i]);
  }
  return largest;
}

template <int Rows>
void IslandSolver::add_stiffness(const Constraint& constraint) {
  const auto stiffness = Matrix<Rows, Rows>::read(constraint.stiffness.data());
  const int width = static_cast<int>(constraint.dofs.size());
  const auto column = [&](int index) {
    Matrix<Rows, 1> values;
    for (int i = 0; i < Rows; ++i) values[i] = constraint.jacobian[i * width + index];
    return values;
  };
  for (int a = 0; a < width; ++a) {
    const Matrix<Rows, 1> weighted = stiffness * column(a);
    double* line = &hessian_[position_of_dof_[constraint.dofs[a]] * dofs_.size()];
    for (int b = 0; b <= a; ++b)
      line[position_of_dof_[constraint.dofs[b]]] += dot(weighted, column(b));
  }
}

void IslandSolver::find_direction() {
  const int size = static_cast<int>(dofs_.size());
  hessian_ = inertia_;
  for (const Constraint& constraint : constraints_) {
    if (constraint.stiffness[0] == 0) continue;
    switch (constraint.rows) {
      case 1:
        add_stiffness<1>(constraint);
        break;
      case 3:
        add_stiffness<3>(constraint);
        break;
      case 4:
        add_stiffness<4>(constraint);
        break;
      default:
        add_stiffness<kMaxRows>(constraint);
    }
  }
  solve_in_place(hessian_, direction_);
  for (int i = 0; i < size; ++i) {
    pushed_[i] = inner_product(&inertia_[i * size], direction_.data(), size);
  }
  for (Constraint& constraint : constraints_) {
    multiply(constraint, direction_, constraint.direction.data());
  }
}

double IslandSolver::search_line(const mjData& data) {
  const int size = static_cast<int>(dofs_.size());
  const double free_slope = inner_product(imbalance_.data(), direction_.data(), size);
  const double free_bend = inner_product(pushed_.data(), direction_.data(), size);
  const double first_slope =
      free_slope - inner_product(constraint_force_.data(), direction_.data(), size);
  // The slope only rises. Newton's method seeks its zero, and halving takes over where that fails.
  double low = 0;
  double high = std::numeric_limits<double>::infinity();
  double step = 1;
  for (int trial = 1;; ++trial) {
    double slope = free_slope + step * free_bend;
    double bend = free_bend;
    for (Constraint& constraint : constraints_) {
      respond(constraint, data, step);
      const int rows = constraint.rows;
      const double* direction = constraint.direction.data();
      slope -= inner_product(constraint.force.data(), direction, rows);
      for (int i = 0; i < rows; ++i) {
        bend += direction[i] * inner_product(&constraint.stiffness[i * rows], direction, rows);
      }
    }
    const bool flat = std::abs(slope) <= kSlopeTolerance * std::abs(first_slope);
    if (flat || trial >= model_->opt.ls_iterations) return step;
    (slope < 0 ? low : high) = step;
    step -= slope / bend;
    if (step <= low || step >= high) step = std::isinf(high) ? 2 * low : (low + high) / 2;
  }
}

}  // namespace sinew::libero
