//go:build !noserver

package embedded

import (
	"errors"
	"net"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.temporal.io/server/common/primitives"
	"go.temporal.io/server/common/testing/freeport"
)

func TestOnlyALastingFaultIsReported(t *testing.T) {
	var f fault
	var reported []int
	for _, second := range []int{0, 1, 100, 101, 104, 105, 130, 160, 170, 300} {
		if f.add(errors.New("full"), time.Unix(int64(second), 0), databaseQuiet) {
			reported = append(reported, second)
		}
	}
	require.Equal(t, []int{104, 170}, reported)
}

func TestPortThatIsTakenAtTheLastMomentIsAnError(t *testing.T) {
	rival, err := net.Listen("tcp", address(0))
	require.NoError(t, err)
	defer rival.Close()
	services := []primitives.ServiceName{primitives.FrontendService, primitives.HistoryService, primitives.MatchingService, primitives.WorkerService}
	for _, unlucky := range services {
		ports := map[primitives.ServiceName]int{}
		for _, service := range services {
			ports[service] = freeport.MustGetFreePort()
		}
		ports[unlucky] = rival.Addr().(*net.TCPAddr).Port
		_, err = start(Options{Database: filepath.Join(t.TempDir(), "db")}, ports, &health{report: func(error, bool) {}})
		require.ErrorContains(t, err, rival.Addr().String()+": bind: address already in use", unlucky)
	}
}
