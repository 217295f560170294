package steps_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/job/steps"
	"github.com/lanceflow/lanceflow/internal/testkit/arrowtest"
	"github.com/lanceflow/lanceflow/internal/testkit/testenv"
	"github.com/lanceflow/lanceflow/transform"
)

func python(t testing.TB, script string) transform.Transform {
	const imports = "import json, os, random, subprocess, sys, time\nimport pyarrow as pa\n"
	return transform.Command([]string{testenv.Tool(t, "python"), "-B", "-c", imports + script}, filepath.Join(testenv.Root(), "python"))
}

// byHand is a child without our helper, whose body sets out from batch and xs. It writes its schema with its first batch.
func byHand(t testing.TB, body string) transform.Transform {
	return python(t, `
writer = None
for batch in pa.ipc.open_stream(sys.stdin.buffer):
    xs = batch.column(0).to_pylist()
    out = pa.record_batch({"y": xs})
    `+strings.ReplaceAll(body, "\n", "\n    ")+`
    writer = writer or pa.ipc.new_stream(sys.stdout.buffer, out.schema)
    writer.write_batch(out)
`)
}

func withHelper(t testing.TB, body string) transform.Transform {
	return python(t, `
from lanceflow_transform import *
def f(batch):
    xs = batch.column(0).to_pylist()
    `+strings.ReplaceAll(body, "\n", "\n    ")+`
serve(f)`)
}

func distinctLastValues(rows []string) map[string]bool {
	values := map[string]bool{}
	for _, row := range rows {
		values[row[strings.LastIndex(row, " ")+1:]] = true
	}
	return values
}

func TestProcessesStayWarmAndAreSharedByShards(t *testing.T) {
	w := workerWith(t, byHand(t, `time.sleep(0.01); out = pa.record_batch({"y": [os.getpid()] * len(xs)})`))
	text := mapToY(`"batch_size": 5, "concurrency": 2`)
	results := make([][]string, 4)
	var shards sync.WaitGroup
	for i := range results {
		shards.Go(func() { results[i], _, _ = w.run(text, w.counting(0, 50, 50), steps.RunOptions{ShardID: i}) })
	}
	shards.Wait()
	rows := w.rows(text, w.counting(0, 50, 50))
	for _, result := range results {
		rows = append(rows, result...)
	}
	require.Len(t, rows, 250)
	require.Len(t, distinctLastValues(rows), 2)

	rows = append(rows, w.rows(mapToY(`"params": {"other": true}`), w.counting(0, 1, 1))...)
	rows = append(rows, w.rows(mapToY(`"version": "2"`), w.counting(0, 1, 1))...)
	rows = append(rows, w.rows(mapToY(""), w.fromJSON(schemaOf(t, "x: int8"), `[{"x": 1}]`))...)
	require.Len(t, distinctLastValues(rows), 5)
}

func TestAChildThatShufflesDropsAndRepeats(t *testing.T) {
	w := workerWith(t, byHand(t, `
assert batch.schema.names == ["x", "__source_row_id", "__shard_id"]
times = json.loads(os.environ["LANCEFLOW_PARAMS"])["times"]
rows = [i for i, x in enumerate(xs) for _ in range(x % 3)]
random.Random(xs[0]).shuffle(rows)
time.sleep(random.Random(xs[0]).random() / 100)
out = batch.take(pa.array(rows, pa.int32())).append_column("y", pa.array([xs[i] * times for i in rows], pa.int32()))`))
	var want []string
	for x := range 400 {
		for range x % 3 {
			want = append(want, fmt.Sprint(x, 7*x))
		}
	}
	require.Equal(t, want, w.rows(mapToY(`"params": {"times": 7}, "batch_size": 21, "concurrency": 2`), w.counting(0, 400, 64)))
}

const echo = `
reader = pa.ipc.open_stream(sys.stdin.buffer)
with pa.ipc.new_stream(sys.stdout.buffer, reader.schema) as writer:
    for batch in reader:
        batch.validate(full=True)
        writer.write_batch(batch)`

func TestBatchesLargerThanAnyPipe(t *testing.T) {
	for name, f := range map[string]transform.Transform{
		"schema at once": python(t, echo),
		"schema late":    byHand(t, `sys.stderr.write("e" * 300_000); out = batch`),
		"streaming":      transform.Command([]string{"cat"}, ""),
	} {
		t.Run(name, func(t *testing.T) {
			w, row := workerWith(t, f), strings.Repeat("z", 3<<20)
			in := w.fromJSON(schemaOf(t, "y: string"), `[{"y": "`+strings.Join([]string{row, row, row, row}, `"}, {"y": "`)+`"}]`)
			rows := w.rows(`[{"map": {"transform": "f", "batch_size": 2, "outputs": [{"name": "y", "type": "string"}]}}]`, in)
			require.True(t, len(rows) == 4 && rows[3] == row)
		})
	}
}

func TestEveryTypeSurvivesPyArrow(t *testing.T) {
	rng := rand.New(rand.NewPCG(5, 5))
	var fields []arrow.Field
	var outputs []string
	for i := range 150 {
		field := arrowtest.RandomSchema(rng, "2.2").Field(0)
		field.Name = fmt.Sprint("c", i)
		fields, outputs = append(fields, field), append(outputs, fmt.Sprintf(`{"name": %q, "type": %q}`, field.Name, arrowx.FormatType(field.Type)))
	}
	schema := arrow.NewSchema(fields, nil)
	batches := []arrow.RecordBatch{arrowtest.RandomBatch(rng, schema, 45), arrowtest.RandomBatch(rng, schema, 3), arrowtest.RandomBatch(rng, schema, 60)}
	var got []arrow.RecordBatch
	_, err := workerWith(t, python(t, echo)).stream(t.Context(), `[{"map": {"transform": "f", "batch_size": 13, "outputs": [`+strings.Join(outputs, ",")+`]}}]`,
		arrowtest.Reader(t, schema, batches...), steps.RunOptions{}, func(batch arrow.RecordBatch) error {
			batch.Retain()
			t.Cleanup(batch.Release)
			got = append(got, batch)
			return nil
		})
	require.NoError(t, err)
	table := array.NewTableFromRecords(got[0].Schema(), got)
	defer table.Release()
	arrowtest.RequireSame(t, arrowtest.Table(schema, batches...), table)
}

func TestFailuresOfChildrenSayWhich(t *testing.T) {
	const warn = `print("last words", file=sys.stderr); `
	for name, c := range map[string]struct {
		f        transform.Transform
		settings string
		kind     failure.Kind
		phrases  []string
	}{
		"exception":  {byHand(t, `1 / 0`), "", "", []string{"crashed", "exit status 1", "ZeroDivisionError", "Traceback"}},
		"signal":     {byHand(t, warn+`os.kill(os.getpid(), 9)`), "", "", []string{"crashed", "signal: killed", "last words"}},
		"early exit": {byHand(t, `if 2 in xs: writer and writer.close(); sys.exit()`), "", "", []string{"exited without replying"}},
		"half a reply": {byHand(t, `sys.stdout.buffer.write(out.schema.serialize()[:30]); os._exit(3)`), "", "",
			[]string{"crashed", "exit status 3"}},
		"hang": {transform.Command([]string{"sh", "-c", "echo last words >&2; exec cat 3>&1 >/dev/null"}, ""), `"timeout": "1s"`, "",
			[]string{"timed out", "within 1s", "last words"}},
		"print first": {byHand(t, warn+`print("ok")`), `"on_error": "skip"`, failure.Transform, []string{`printed "ok`, "stdout", "last words"}},
		"print later": {byHand(t, `if writer: print("loss=0.5")`), "", failure.Transform, []string{`printed "loss=0.5`}},
		"wrong type": {byHand(t, warn+`out = pa.record_batch({"y": ["a"] * len(xs)})`), `"on_error": "skip"`, failure.Transform,
			[]string{`wrong type for column "y": string, where int64`, "last words"}},
		"file format":      {byHand(t, `pa.ipc.new_file(sys.stdout.buffer, out.schema).close(); time.sleep(9)`), "", failure.Transform, []string{"file format"}},
		"bad import":       {python(t, "import no_such_module"), `"on_error": "skip"`, "", []string{"failed to set up", "no_such_module"}},
		"no program":       {transform.Command([]string{"no-such-program"}, ""), `"on_error": "skip"`, failure.Transform, []string{"could not start", "no-such-program"}},
		"helper error":     {withHelper(t, `raise ValueError("bad row")`), "", "", []string{"ValueError: bad row", "Traceback"}},
		"helper permanent": {withHelper(t, `raise PermanentError("no licence")`), "", failure.Transform, []string{"no licence"}},
		"helper fraction":  {withHelper(t, `return {"y": [1.5] * len(xs)}`), `"on_error": "skip"`, failure.Transform, []string{"wrong type", "1.5"}},
		"helper no return": {withHelper(t, `pass`), `"on_error": "skip"`, failure.Transform, []string{"returned NoneType"}},
	} {
		t.Run(name, func(t *testing.T) {
			w := workerWith(t, c.f)
			requireFailure(t, w.failure(mapToY(`"batch_size": 2, "retry": {"attempts": 1}, `+c.settings), w.counting(0, 6, 6)), c.kind, c.phrases...)
		})
	}
}

func TestAMissingProgramIsKnownBeforeAnyRow(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "model"), nil, 0o700))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "script"), nil, 0o600))
	for program, exists := range map[string]bool{"sh": true, "./model": true, dir + "/model": true, "model": false, "./absent": false, "./script": false} {
		err := workerWith(t, transform.Command([]string{program}, dir)).Has("f")
		if exists {
			require.NoError(t, err)
		} else {
			requireFailure(t, err, failure.Transform, `transform "f" could not start`, program)
		}
	}
}

func TestTwoRepliesToOneBatch(t *testing.T) {
	w := workerWith(t, byHand(t, `
out = out.append_column("__source_row_id", batch["__source_row_id"])
writer = writer or pa.ipc.new_stream(sys.stdout.buffer, out.schema)
writer.write_batch(out)`))
	err := w.failure(mapToY(`"batch_size": 2`), w.counting(0, 6, 6))
	requireFailure(t, err, failure.Transform)
	require.Regexp(t, "more batches than it read|foreign row ID", err.Error())
}

func TestOutputAfterTheOnlyReply(t *testing.T) {
	for phrase, rest := range map[string]string{
		"more batches than it read": `out.slice(2).serialize().to_pybytes()`,
		`printed "done"`:            `b"done"`,
	} {
		w := workerWith(t, byHand(t, `
out = out.append_column("__source_row_id", batch["__source_row_id"])
os.write(1, out.schema.serialize().to_pybytes() + out.slice(0, 2).serialize().to_pybytes() + `+rest+`)
continue`))
		requireFailure(t, w.failure(mapToY(""), w.counting(0, 4, 4)), failure.Transform, phrase)
	}
}

func TestAChildSeesNearlyEqualDictionaries(t *testing.T) {
	w, schema := workerWith(t, byHand(t, `out = pa.record_batch({"y": [round(x * 1e6) for x in xs]})`)), schemaOf(t, "x: dictionary<int32, float64>")
	for _, millionths := range []string{"1", "2"} {
		rows := w.rows(mapToY(""), w.fromJSON(schema, `[{"x": `+millionths+`e-6}]`))
		require.Equal(t, map[string]bool{millionths: true}, distinctLastValues(rows))
	}
}

func TestSkipSurvivesCrashes(t *testing.T) {
	w := workerWith(t, byHand(t, `assert 2 not in xs, "corrupt image"`))
	rows, report, err := w.run(mapToY(`"on_error": "skip", "retry": {"attempts": 1}`), w.counting(0, 4, 4), steps.RunOptions{})
	require.NoError(t, err)
	require.Equal(t, []string{"0 0", "1 1", "3 3"}, rows)
	require.Equal(t, []string{`transform "f", shard 0, row 2 (x=2): crashed without replying (exit status 1): AssertionError: corrupt image`}, report.FirstErrors)
}

func TestAChildMayExitBetweenBatches(t *testing.T) {
	w := workerWith(t, byHand(t, `
with pa.ipc.new_stream(sys.stdout.buffer, out.schema) as once: once.write_batch(out)
break`))
	require.Equal(t, []string{"0 0", "1 1", "2 2"}, w.rows(mapToY(`"batch_size": 1`), w.counting(0, 3, 3)))
}

func TestARepairedProgramIsPickedUp(t *testing.T) {
	repaired := filepath.Join(t.TempDir(), "repaired")
	w := workerWith(t, python(t, fmt.Sprintf(`
from lanceflow_transform import serve
column = "x" if os.path.exists(%q) else "misspelt"
serve(lambda batch: {"y": batch[column]})`, repaired)))
	require.Empty(t, w.rows(skipping, w.counting(0, 3, 3)))
	require.NoError(t, os.WriteFile(repaired, nil, 0o600))
	require.Len(t, w.rows(skipping, w.counting(0, 3, 3)), 3)
}

func TestAnEditedProgramServesTheNextPlan(t *testing.T) {
	dir := t.TempDir()
	edit := func(answer string) {
		script := "import os, sys\nsys.path.append(sys.argv[1])\nfrom lanceflow_transform import serve\n" +
			"serve(lambda batch: {'y': [" + answer + "] * len(batch)})"
		require.NoError(t, os.WriteFile(filepath.Join(dir, "model.py"), []byte(script), 0o600))
	}
	w := workerWith(t, transform.Command([]string{testenv.Tool(t, "python"), "-B", "model.py", filepath.Join(testenv.Root(), "python")}, dir))
	answers := func(plan string, concurrency int) map[string]bool {
		step := mapToY(fmt.Sprintf(`"batch_size": 1, "concurrency": %d`, concurrency))
		rows, _, err := w.run(step, w.counting(0, 8, 8), steps.RunOptions{Plan: plan})
		require.NoError(t, err)
		return distinctLastValues(rows)
	}
	edit("os.getpid()")
	warm := answers("first", 1)
	require.Equal(t, warm, answers("second", 1))
	edit("-1")
	require.Equal(t, warm, answers("second", 1), "a plan under way keeps its processes")
	require.Equal(t, map[string]bool{"-1": true}, answers("third", 2))
}

func TestHelperSkipsWithoutRestartingAndMayPrint(t *testing.T) {
	w := workerWith(t, withHelper(t, `
import ctypes
print("python"); os.write(1, b"raw"); ctypes.CDLL(None).puts(b"native"); ctypes.CDLL(None).fflush(None); os.system("echo shell; cat")
assert all(x % 10 for x in xs)
return {"y": [os.getpid() for _ in xs]}`))
	rows, report, err := w.run(skipping, w.counting(0, 30, 30), steps.RunOptions{})
	require.NoError(t, err)
	require.Len(t, rows, 27)
	require.EqualValues(t, 3, report.RowsSkipped)
	require.Len(t, distinctLastValues(rows), 1)
}

func TestHelperConvertsToTheDeclaredTypes(t *testing.T) {
	w := workerWith(t, withHelper(t, `
import numpy as np
if xs == [0]:
    return {ROW_ID: [], "v": [], "m": np.zeros((0, 2)), "s": [], "d": [], "u": []}
if xs == [1]:
    return {"v": [[0.1, 2]], "m": np.full((1, 2), 0.1), "s": [{"p": 0.1}], "d": [{VERSION: PARAMS["n"]}], "u": [2**63], "unused": 1}
return pa.table({"v": [None], "m": [None], "s": [None], "d": [None], "u": pa.chunked_array([[], [1]], pa.int8())})`))
	rows := w.rows(`[{"map": {"transform": "f", "batch_size": 1, "version": "v1", "params": {"n": 4}, "outputs": [
		{"name": "v", "type": "list<float32>"}, {"name": "m", "type": "fixed_size_list<float32, 2>"}, {"name": "s", "type": "struct<p: float32>"},
		{"name": "d", "type": "map<string, int8>"}, {"name": "u", "type": "uint64"}]}}]`, w.counting(0, 3, 3))
	require.Equal(t, []string{`1 [0.1,2] [0.1,0.1] {"p":0.1} [{"key":"v1","value":4}] 9223372036854775808`, "2 (null) (null) (null) (null) 1"}, rows)
}

func BenchmarkMap(b *testing.B) {
	schema := schemaOf(b, "id: int64, y: fixed_size_list<float32, 256>")
	batch := arrowtest.ShapedBatch(rand.New(rand.NewPCG(1, 1)), schema, 16384, arrowtest.Shape{})
	program, err := steps.Compile(parse(b, `[{"map": {"transform": "f", "outputs": [{"name": "y", "type": "fixed_size_list<float32, 256>"}]}}]`), schema)
	require.NoError(b, err)
	for name, f := range map[string]transform.Transform{
		"go":     transform.Func(func(_ context.Context, batch arrow.RecordBatch) (arrow.RecordBatch, error) { return batch, nil }),
		"python": python(b, "from lanceflow_transform import serve\nserve(lambda batch: batch)"),
	} {
		b.Run(name, func(b *testing.B) {
			w, discard := workerWith(b, f), func(arrow.RecordBatch) error { return nil }
			run := func() {
				_, err := w.Run(b.Context(), program, arrowtest.Reader(b, schema, batch), steps.RunOptions{Allocator: arrowx.Pool}, discard)
				require.NoError(b, err)
			}
			run() // Starts the process.
			b.SetBytes(arrowx.Bytes(batch))
			for b.Loop() {
				run()
			}
		})
	}
}
