package dataset_test

import (
	"math/rand/v2"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/stretchr/testify/require"
	"gocloud.dev/blob/memblob"

	"github.com/lanceflow/lanceflow/dataset"
	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/testkit/arrowtest"
)

const (
	flatColumns = "i: int8, u: uint64, h: float16, f: float64, d: decimal128(9, 2), b: bool, s: string, k: dictionary<int8, string>, " +
		"day: date32, at: timestamp[ns, UTC], t: time32[ms], span: duration[s]"
	nestedColumns = flatColumns + ", l: list<struct<a: int64, b: list<string>>>, v: fixed_size_list<float32, 2>, m: map<int32, string>"
)

func FuzzCSV(f *testing.F) {
	const rows = "i,u,h,f,d,b,s,k,day,at,t,span\n-1,7,0.5,1e3,1.50,true,\"é \"\"a\"\"\n,\",x,2025-01-31,2025-01-31 10:00:00.5+01:00,10:00:00.5,90\n,NA,,nan,,,,,,,,\n"
	fuzzText(f, "a.csv", schemaOf(f, flatColumns), rows, "sep=;\r\nf;s\r\n1,5;a\r\n;\r\n", "i\ts\r1\t\"a\"\r", "\n,,\ni, s,,\n1, \"b\",,\n")
}

func FuzzJSONLines(f *testing.F) {
	const rows = `{"i":-1,"u":"7","h":0.5,"f":1e3,"d":1.50,"b":true,"s":"é\n\ud83d\ude00","k":"x","day":"2025-01-31","at":"2025-01-31T10:00:00Z","t":"10:00","span":90}
{"l":[{"a":1,"b":["c",null]},null],"v":[1,2.5],"m":{"1":"a"}}

{"f":NaN,"l":[],"s":null}
`
	fuzzText(f, "a.jsonl", schemaOf(f, nestedColumns), rows, "{}\r\n{\"a\":{\"b\":{}}}\r\n{\"a\":{\"c\":[[]]}}")
}

func fuzzText(f *testing.F, name string, schema *arrow.Schema, samples ...string) {
	for _, content := range append(samples, gzipped(f, samples[0]), zstded(f, samples[0]), utf16(f, samples[0])) {
		f.Add([]byte(content), false)
		f.Add([]byte(content), true)
	}
	f.Fuzz(func(t *testing.T, content []byte, isDeclared bool) {
		var options dataset.Options
		if isDeclared {
			options.Schema = schema
		}
		requireHarmless(t, name, content, options)
	})
}

func FuzzIPC(f *testing.F) {
	for seed := range uint64(24) {
		rng := rand.New(rand.NewPCG(seed, 1))
		batch := arrowtest.RandomBatch(rng, arrowtest.RandomSchema(rng, "2.2"), 3)
		if content := encodeIPC(f, seed%2 == 0, batch, batch); len(content) < 8<<10 {
			f.Add([]byte(content))
		}
	}
	for _, fields := range []string{"s: string_view", "s: dictionary<int8, string>", "s: large_string, n: list<null>"} {
		batch := batchOf(f, fields, `[{"s":"more than twelve bytes"},{}]`)
		f.Add([]byte(encodeIPC(f, true, batch)))
		f.Add([]byte(encodeIPC(f, false, batch)))
	}
	f.Fuzz(func(t *testing.T, content []byte) { requireHarmless(t, "a.arrow", content, dataset.Options{}) })
}

func FuzzWebDataset(f *testing.F) {
	content := tarOf(f, "a.txt", "one", "a.jpg", "two", "b.json", "{}")
	for _, packed := range []string{content, content + content, gzipped(f, content), zstded(f, content)} {
		f.Add([]byte(packed))
	}
	f.Fuzz(func(t *testing.T, content []byte) { requireHarmless(t, "a.tar", content, dataset.Options{}) })
}

// requireHarmless reads a file as a stream and as small shards. Both must give the same valid rows,
// or else a lasting error that names the file.
func requireHarmless(t *testing.T, name string, content []byte, options dataset.Options) {
	options.Bucket = memblob.OpenBucket(nil)
	defer options.Bucket.Close()
	require.NoError(t, options.Bucket.WriteAll(t.Context(), name, content, nil))
	j := job{uri: name, open: options, shard: dataset.ShardOptions{NumShards: 3}}
	scanner, err := j.scanner(t.Context())
	require.NoError(t, err)
	reader := scanner.Reader(t.Context())
	defer reader.Close()
	var streamed, sharded []arrow.RecordBatch
	for rows := int64(0); reader.Next(); {
		batch := reader.RecordBatch()
		require.NoError(t, arrowx.ValidateDecoded(batch))
		if rows += batch.NumRows(); rows > 100_000 {
			return // A few bytes can hold billions of nulls.
		}
		batch.Retain()
		streamed = append(streamed, batch)
	}
	streamErr := reader.Err()
	plan, shardErr := j.tryPlan(t.Context())
	for i := 0; shardErr == nil && i < len(plan.Shards); i++ {
		shard, err := plan.Source.Read(t.Context(), plan.Shards[i], dataset.ReadOptions{})
		require.NoError(t, err)
		var batches []arrow.RecordBatch
		batches, shardErr = drain(shard)
		sharded = append(sharded, batches...)
	}
	if streamErr == nil && shardErr == nil {
		arrowtest.RequireSame(t, arrowtest.Table(reader.Schema(), streamed...), arrowtest.Table(plan.Source.Schema(), sharded...))
		return
	}
	for _, err := range []error{streamErr, shardErr} {
		require.ErrorContains(t, err, name, "the stream says %v, and the shards %v", streamErr, shardErr)
		kind, _ := failure.KindOf(err)
		require.Contains(t, []failure.Kind{failure.BadInput, failure.Unsupported}, kind, err)
	}
}
