// The tools that show what a program does.
#include "trial.h"

TEST_SUITE_BEGIN("seeing");

TEST_CASE("the tape's table and drawing give ops, shapes and the bytes kept") {
  const Tensor x = randn({10, 25}).set_requires_grad();
  const Graph graph;
  const Tensor y = exp(x + 1);
  record("say \"hi\" \\N &lt;", {y}, y, [y](const Tensor&, Gradients&) {});
  const std::string table = graph.table();
  CHECK_MESSAGE(has(table, "1000  [10, 25] -> [10, 25]"), table);
  const std::string drawing = graph.graphviz();
  CHECK(has(drawing, "op1 -> op2"));
  CHECK(has(drawing, R"("say \"hi\" \\N &amp;lt;\n)"));
}

TEST_CASE("an intermediate keeps its gradient only if asked") {
  const Tensor x = leaf({1, 2});
  Graph graph;
  const Tensor kept = x * 3;
  const Tensor other = kept * kept;
  graph.retain_grad(kept);
  graph.backward(sum(other + kept));
  CHECK(values_of(kept.grad()) == Values{7, 13});
  CHECK(values_of(x.grad()) == Values{21, 39});
  CHECK_ERROR(other.grad(), "retain_grad");
}

TEST_CASE("anomaly mode names the first op whose output or gradient is not finite") {
  for (const Device device : devices()) {
    const ModeScope scope({.detect_anomalies = true});
    const Tensor x = leaf({4, 0}, device);
    Graph graph;
    CHECK_ERROR(exp(log(x)), "log: anomaly", "-inf at [1]", "inputs are finite");
    const Tensor loss = sum(sqrt(x * 2)) + l1_loss(x, from_values({1, NAN}, {2}, {device}));
    CHECK_ERROR(graph.backward(loss), "sqrt: anomaly in backward", "inf at [1]");
  }
}

TEST_CASE("the profiler books calls and memory to each op, a user's too") {
  for (const Device device : devices()) {
    const Tensor x = randn({1, 8, 16, 16}, {device}).set_requires_grad();
    const Tensor weight = randn({8, 8, 3, 3}, {device});
    const Profiler profiler(device);
    Graph graph;
    const Tensor y = conv(conv(x, weight), weight);
    graph.backward(sum(record("mine", {y}, empty({1000}, {device}),
                              [y](const Tensor&, Gradients& grads) { grads.add(0, y); })));
    std::map<std::string, ProfileRow> rows;
    for (const ProfileRow& row : profiler.rows()) rows[row.op] = row;
    CHECK((rows["conv"].forward.calls == 2 && rows["conv"].backward.calls == 2));
    CHECK((rows["mine"].forward.bytes >= 4000 && rows["mine"].backward.calls == 1));
    CHECK(has(text(profiler), "total"));
    CHECK_ERROR(Profiler(device), "already");
  }
}

TEST_CASE("wrap shares a buffer, and never writes to it unasked") {
  for (const Device device : devices()) {
    const Tensor owner = arange(4, {device});
    const Tensor wrapped = wrap(owner.mutable_bytes(), {2, 2}, {device});
    CHECK(values_of(wrapped * 2) == Values{0, 2, 4, 6});
    wrapped.fill(7);
    const Tensor x = zeros({2, 2}, {device}).set_requires_grad();
    Graph graph;
    graph.backward(x + x, wrap(owner.mutable_bytes(), {2, 2}, {device}));
    CHECK(values_of(owner) == Values(4, 7));
    CHECK_ERROR(wrap(owner.mutable_data<float>() + 1, {2}, {device}), "multiple of 16");
    if (device.is_cuda())
      CHECK_ERROR(wrap(zeros({4}).mutable_bytes(), {4}, {device}), "cannot reach");
  }
}
