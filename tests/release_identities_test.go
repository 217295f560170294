package tests

import (
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/testkit/s3test"
	"github.com/lanceflow/lanceflow/lanceio"
	"github.com/lanceflow/lanceflow/pipeline"
)

// TestIdentitiesOfReleasesHold requires, of a pipeline with every key and mode, the stage digests, stage IDs,
// transaction UUIDs and receipt keys that each release gave it. If one differs, that release's jobs
// are refused, redo their shards or commit twice: change the code, never the expected values.
func TestIdentitiesOfReleasesHold(t *testing.T) {
	server := s3test.Start(t)
	server.Setenv(t)
	eachRelease(t, server, "every-key", func(t *testing.T, s *snapshot) {
		want, err := os.ReadFile(s.file(".txt"))
		require.NoError(t, err)
		require.Equal(t, string(want), s.identities())
	})
}

var receiptKey = regexp.MustCompile(`/stages/([0-9a-f]+)/work/receipts/([0-9a-f]+-\d+)\.json$`)

// identities runs the job, and lists what it stores. Clean-up removes receipts, so a proxy notes their names.
func (s *snapshot) identities() string {
	proxy := s.server.Proxy(s.t)
	s.env = proxy.Env()
	results := s.finishJob()
	receipts := map[string][]string{}
	for _, request := range proxy.Requests(func(r s3test.Request) bool { return r.Conditional }) {
		if match := receiptKey.FindStringSubmatch(request.Key); match != nil {
			receipts[match[1]] = append(receipts[match[1]], match[2])
		}
	}

	var digests []string
	ids := map[string]string{}
	for _, key := range s.keys("_jobs/every-key") {
		var stored struct {
			Record struct {
				Name        string
				Definitions []string
			}
		}
		if _, id, isPointer := strings.Cut(key, "/instances/000001/stage-"); isPointer {
			require.NoError(s.t, json.Unmarshal(s.get(key), &stored))
			ids[stored.Record.Name] = strings.TrimSuffix(id, ".json")
		} else if strings.HasSuffix(key, "/instances/000001/end.json") {
			require.NoError(s.t, json.Unmarshal(s.get(key), &stored))
			digests = stored.Record.Definitions
		}
	}
	require.Len(s.t, digests, len(results))

	var list strings.Builder
	for position, result := range results {
		id := ids[result.Name]
		fmt.Fprintf(&list, "%s\n  digest   %s\n  id       %s\n  uuid     %s\n", result.Name, digests[position], id, s.transactionUUID(result))
		require.NotEmpty(s.t, receipts[id], result.Name)
		slices.Sort(receipts[id])
		for _, name := range slices.Compact(receipts[id]) {
			fmt.Fprintf(&list, "  receipt  %s\n", name)
		}
	}
	return list.String()
}

func (s *snapshot) transactionUUID(result pipeline.StageResult) string {
	if changes := s.keys(strings.TrimPrefix(result.URI, s.uri()+"/") + "/_changes/"); len(changes) > 0 {
		var change struct{ UUID string }
		require.NoError(s.t, json.Unmarshal(s.get(changes[result.Version-1]), &change))
		return change.UUID
	}
	ds, err := lanceio.Open(s.t.Context(), result.URI)
	require.NoError(s.t, err)
	versions, err := ds.Versions(s.t.Context())
	require.NoError(s.t, err)
	return versions[result.Version-1].UUID
}
