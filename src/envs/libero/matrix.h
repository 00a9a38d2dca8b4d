#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

namespace sinew::libero {

/// A small matrix, stored by rows as MuJoCo's are. Sizes known to the compiler make the
/// controller's algebra several times faster than calls of `mju_*`.
template <int Rows, int Columns>
struct Matrix {
  std::array<double, Rows * Columns> values{};

  /// The `index`th of the matrices that lie one after the other in `array`.
  static Matrix read(const double* array, int index = 0) {
    Matrix result;
    std::copy_n(array + index * Rows * Columns, Rows * Columns, result.values.begin());
    return result;
  }

  double& operator[](int index) { return values[index]; }
  double operator[](int index) const { return values[index]; }
  double& operator()(int row, int column) { return values[row * Columns + column]; }
  double operator()(int row, int column) const { return values[row * Columns + column]; }

  [[nodiscard]] Matrix<Rows, 1> column(int index) const {
    Matrix<Rows, 1> result;
    for (int row = 0; row < Rows; ++row) result[row] = (*this)(row, index);
    return result;
  }

  template <int Height, int Width>
  [[nodiscard]] Matrix<Height, Width> block(int top, int left) const {
    Matrix<Height, Width> result;
    for (int row = 0; row < Height; ++row) {
      for (int i = 0; i < Width; ++i) result(row, i) = (*this)(top + row, left + i);
    }
    return result;
  }

  [[nodiscard]] Matrix<Columns, Rows> transposed() const {
    Matrix<Columns, Rows> result;
    for (int row = 0; row < Rows; ++row) {
      for (int i = 0; i < Columns; ++i) result(i, row) = (*this)(row, i);
    }
    return result;
  }

  friend Matrix operator+(Matrix a, const Matrix& b) {
    for (int i = 0; i < Rows * Columns; ++i) a[i] += b[i];
    return a;
  }
  friend Matrix operator-(Matrix a, const Matrix& b) {
    for (int i = 0; i < Rows * Columns; ++i) a[i] -= b[i];
    return a;
  }
  friend Matrix operator*(double scale, Matrix a) {
    for (double& value : a.values) value *= scale;
    return a;
  }
  friend double dot(const Matrix& a, const Matrix& b) {
    double sum = 0;
    for (int i = 0; i < Rows * Columns; ++i) sum += a[i] * b[i];
    return sum;
  }
  friend double norm(const Matrix& a) { return std::sqrt(dot(a, a)); }
};

using Vector3 = Matrix<3, 1>;
using Matrix3 = Matrix<3, 3>;

template <int Rows, int Inner, int Columns>
Matrix<Rows, Columns> operator*(const Matrix<Rows, Inner>& a, const Matrix<Inner, Columns>& b) {
  Matrix<Rows, Columns> result;
  for (int row = 0; row < Rows; ++row) {
    for (int k = 0; k < Inner; ++k) {
      for (int i = 0; i < Columns; ++i) result(row, i) += a(row, k) * b(k, i);
    }
  }
  return result;
}

inline Vector3 cross(const Vector3& a, const Vector3& b) {
  return {{a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]}};
}

/// The x for which `a * x` is `b`, where `a` is symmetric and positive semi-definite. A direction
/// in which `a` is singular to rounding gets no part of x.
template <int Size, int Columns>
Matrix<Size, Columns> solve(Matrix<Size, Size> a, Matrix<Size, Columns> b) {
  double largest = 0;
  for (int i = 0; i < Size; ++i) largest = std::max(largest, a(i, i));
  for (int pivot = 0; pivot < Size; ++pivot) {
    const double scale = a(pivot, pivot) > 1e-15 * largest ? 1 / a(pivot, pivot) : 0;
    for (int i = pivot + 1; i < Size; ++i) a(pivot, i) *= scale;
    for (int i = 0; i < Columns; ++i) b(pivot, i) *= scale;
    for (int row = 0; row < Size; ++row) {
      if (row == pivot) continue;
      const double factor = a(row, pivot);
      for (int i = pivot + 1; i < Size; ++i) a(row, i) -= factor * a(pivot, i);
      for (int i = 0; i < Columns; ++i) b(row, i) -= factor * b(pivot, i);
    }
  }
  return b;
}

}  // namespace sinew::libero
