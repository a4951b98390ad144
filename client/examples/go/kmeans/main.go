// Runs k-means in a session, with stock stubs. The points stay in the daemon, and the program waits
// only once, for the centres.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"math/rand"
	"os"
	"time"

	"google.golang.org/grpc"

	pb "gpuferry/v1"
)

const (
	points   = 90_000
	clusters = 3
	rounds   = 10
)

const round = `
nearest = argmin(sum((x[:, None] - centres[None]) ** 2, axis=2), axis=1)
members = (nearest == arange(k)[:, None]).astype(float32)
centres = members @ x / sum(members, axis=1, keepdims=True)
del nearest, members
`

// Point i lies near (10 c, 20 c), where c is i modulo the number of clusters.
func scatter() *pb.Operand {
	x := &pb.Operand{Shape: []uint64{points, 2}}
	for i := 0; i < points; i++ {
		c := float64(i % clusters)
		x.Floats = append(x.Floats, float32(10*c+rand.NormFloat64()), float32(20*c+rand.NormFloat64()))
	}
	return x
}

func run(address string) error {
	connection, err := grpc.Dial(address, grpc.WithInsecure())
	if err != nil {
		return err
	}
	defer connection.Close()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	session, err := pb.NewGpuFerryClient(connection).RunSession(ctx)
	if err != nil {
		return err
	}

	requests := []*pb.RunSessionRequest{{
		Arrays:     map[string]*pb.Operand{"x": scatter()},
		Scalars:    map[string]*pb.Scalar{"k": {Value: &pb.Scalar_IntValue{IntValue: clusters}}},
		Statements: "centres = x[:k]",
	}}
	for i := 0; i < rounds; i++ {
		requests = append(requests, &pb.RunSessionRequest{Statements: round})
	}
	requests = append(requests, &pb.RunSessionRequest{
		Fetch:      "rint(centres).astype(int64)",
		ResultForm: pb.ResultForm_RESULT_FORM_NUMBERS,
	})
	for _, request := range requests {
		if session.Send(request) != nil {
			break // Recv says why.
		}
	}
	if err := session.CloseSend(); err != nil {
		return err
	}

	// The first request is answered too.
	for {
		reply, err := session.Recv()
		if err == io.EOF {
			return nil
		}
		if err != nil {
			return err
		}
		if failure := reply.FetchError; failure != nil {
			return fmt.Errorf("statement %d: %s", failure.Statement, failure.Message)
		}
		for _, result := range reply.Results {
			fmt.Println("centres =", result.Ints)
		}
	}
}

func main() {
	address := os.Getenv("GPUFERRY_SERVER")
	if address == "" {
		address = "127.0.0.1:7455"
	}
	if err := run(address); err != nil {
		log.Fatal(err)
	}
}
