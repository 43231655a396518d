// Max pooling. It keeps a byte for the place of each maximum, where LibTorch keeps eight.

namespace yoke::trainer::kernels::HWY_NAMESPACE {

/// A pixel of one image that meets a pixel of the other, and the place in the window where it does.
struct Meeting {
  int at, place;
};

template <class V>
void run(const MaxPool& call, const ParallelFor& parallel_for) {
  const auto& w = call.windows;
  Chunks(w.images * w.out_height, w.width * w.channels, parallel_for).each([=](Range lines) {
    std::vector<Meeting> inputs;
    for (int pixel = lines.first * w.out_width; pixel < lines.end * w.out_width; ++pixel) {
      const int line = pixel / w.out_width, out_column = pixel % w.out_width;
      const int image = line / w.out_height, out_row = line % w.out_height;
      const auto rows = inputs_of_window(w, out_row, w.height);
      const auto columns = inputs_of_window(w, out_column, w.width);
      inputs.clear();
      for (int row = rows.first; row < rows.end; ++row) {
        for (int column = columns.first; column < columns.end; ++column) {
          inputs.push_back({((image * w.height + row) * w.width + column) * w.channels,
                            place_in_window(w, row, column, out_row, out_column)});
        }
      }
      for (int c = 0; c < w.channels; c += V::lanes) {
        auto best = V::all(-INFINITY);
        auto best_place = hn::Set(V::ints, inputs.front().place);
        for (const auto [at, place] : inputs) {
          const auto value = V::load(call.x, at + c);
          const auto wins = hn::Or(hn::Gt(value, best), hn::IsNaN(value));
          best = hn::IfThenElse(wins, value, best);
          best_place =
              hn::IfThenElse(hn::RebindMask(V::ints, wins), hn::Set(V::ints, place), best_place);
        }
        const int out = pixel * w.channels + c;
        V::store(call.y, out, best);
        hn::StoreU(hn::DemoteTo(V::bytes, best_place), V::bytes, call.places + out);
      }
    }
  });
}

/// Each input gathers from the windows that hold it, so nothing has to be zeroed first.
template <class V>
void run(const MaxPoolGradient& call, const ParallelFor& parallel_for) {
  const auto& w = call.windows;
  std::vector<Range> windows_of_column(w.width);
  for (int i = 0; i < w.width; ++i) windows_of_column[i] = windows_of_input(w, i, w.out_width);
  Chunks(w.images * w.height, w.width * w.channels, parallel_for).each([=](Range lines) {
    std::vector<Meeting> outputs;
    for (int line = lines.first; line < lines.end; ++line) {
      const int image = line / w.height, row = line % w.height;
      const auto rows = windows_of_input(w, row, w.out_height);
      for (int column = 0; column < w.width; ++column) {
        const auto columns = windows_of_column[column];
        outputs.clear();
        for (int out_row = rows.first; out_row < rows.end; ++out_row) {
          for (int out_column = columns.first; out_column < columns.end; ++out_column) {
            const int pixel = (image * w.out_height + out_row) * w.out_width + out_column;
            outputs.push_back(
                {pixel * w.channels, place_in_window(w, row, column, out_row, out_column)});
          }
        }
        for (int c = 0; c < w.channels; c += V::lanes) {
          auto sum = V::all(0);
          for (const auto [at, place] : outputs) {
            const auto places = hn::PromoteTo(V::ints, hn::LoadU(V::bytes, call.places + at + c));
            const auto won = hn::RebindMask(V::d, hn::Eq(places, hn::Set(V::ints, place)));
            sum = hn::Add(sum, hn::IfThenElseZero(won, V::load(call.gradient, at + c)));
          }
          V::store(call.for_x, (line * w.width + column) * w.channels + c, sum);
        }
      }
    }
  });
}

}  // namespace yoke::trainer::kernels::HWY_NAMESPACE
