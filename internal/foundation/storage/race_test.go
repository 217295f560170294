package storage_test

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/foundation/storage"
	"github.com/lanceflow/lanceflow/internal/testkit/s3test"
)

func TestProcessesRaceLocally(t *testing.T) { race(t, t.TempDir(), 6, 150) }

func TestProcessesRaceOnS3(t *testing.T) {
	server := s3test.Start(t)
	server.Setenv(t)
	race(t, server.Bucket(t), 3, 3)
}

// race runs the test binary in several processes, which try to create each key that they are sent.
func race(t *testing.T, uri string, processes, rounds int) {
	type racer struct {
		keys    io.WriteCloser
		answers *bufio.Scanner
	}
	racers := make([]racer, processes)
	for i := range racers {
		cmd := exec.CommandContext(t.Context(), os.Args[0])
		cmd.Env = append(os.Environ(), "RACE_URI="+uri, fmt.Sprint("RACE_DATA=", i))
		keys, err := cmd.StdinPipe()
		require.NoError(t, err)
		answers, err := cmd.StdoutPipe()
		require.NoError(t, err)
		var stderr bytes.Buffer
		cmd.Stderr = &stderr
		require.NoError(t, cmd.Start())
		t.Cleanup(func() {
			_ = cmd.Wait()
			require.Empty(t, stderr.String(), "the SDKs must be silent")
		})
		racers[i] = racer{keys, bufio.NewScanner(answers)}
	}
	store := open(t, t.Context(), uri)
	for round := range rounds {
		key := fmt.Sprintf("folder-%d/%d.manifest", round/10, round)
		for _, r := range racers {
			fmt.Fprintln(r.keys, key)
		}
		var winners []int
		for i, r := range racers {
			require.True(t, r.answers.Scan())
			if r.answers.Text() == "won" {
				winners = append(winners, i)
			} else {
				require.Equal(t, "lost", r.answers.Text())
			}
		}
		require.Len(t, winners, 1, key)
		requireContent(t, store, key, fmt.Append(nil, winners[0]))
	}
	require.Len(t, walk(t, store, ""), rounds)
}

func TestMain(m *testing.M) {
	uri := os.Getenv("RACE_URI")
	if uri == "" {
		os.Exit(m.Run())
	}
	ctx := context.Background()
	for keys := bufio.NewScanner(os.Stdin); keys.Scan(); {
		store, err := storage.Open(ctx, uri)
		if err == nil {
			err = store.PutIfAbsent(ctx, keys.Text(), []byte(os.Getenv("RACE_DATA")))
		}
		switch {
		case err == nil:
			fmt.Println("won")
		case errors.Is(err, fs.ErrExist):
			_, _ = storage.ReadAll(ctx, store, keys.Text())
			fmt.Println("lost")
		default:
			fmt.Println(err)
		}
	}
}
