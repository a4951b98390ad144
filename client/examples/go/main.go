// Uploads an array, computes on it, downloads the result and times a transfer, with stock stubs.
package main

//go:generate protoc -I ../../../proto --go_out=module=gpuferry:. --go-grpc_out=module=gpuferry:. gpuferry/v1/gpuferry.proto

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"log"
	"os"
	"time"

	"google.golang.org/grpc"

	pb "gpuferry/v1"
)

// A message holds at most 4 MiB, so an array travels in pieces.
const pieceBytes = 1 << 20

func upload(ctx context.Context, gpu pb.GpuFerryClient, values []float32) (*pb.Buffer, error) {
	var data bytes.Buffer
	if err := binary.Write(&data, binary.LittleEndian, values); err != nil {
		return nil, err
	}
	stream, err := gpu.Upload(ctx)
	if err != nil {
		return nil, err
	}
	spec := &pb.ArraySpec{Dtype: pb.Dtype_DTYPE_FLOAT32, Shape: []uint64{uint64(len(values))}}
	err = stream.Send(&pb.UploadRequest{Target: &pb.UploadRequest_Create{Create: spec}})
	for err == nil && data.Len() > 0 {
		err = stream.Send(&pb.UploadRequest{Data: data.Next(pieceBytes)})
	}
	reply, err := stream.CloseAndRecv() // If the daemon refused a piece, this says why.
	return reply.GetBuffer(), err
}

func download(ctx context.Context, gpu pb.GpuFerryClient, id string, values []float32) error {
	stream, err := gpu.Download(ctx, &pb.DownloadRequest{Range: &pb.BufferRange{BufferId: id}})
	if err != nil {
		return err
	}
	var data bytes.Buffer
	for {
		reply, err := stream.Recv()
		if err == io.EOF {
			return binary.Read(&data, binary.LittleEndian, values)
		}
		if err != nil {
			return err
		}
		data.Write(reply.Data)
	}
}

func compute(ctx context.Context, gpu pb.GpuFerryClient) error {
	values := make([]float32, 2_000_000)
	for i := range values {
		values[i] = float32(i % 1000)
	}
	buffer, err := upload(ctx, gpu, values)
	if err != nil {
		return err
	}
	defer gpu.FreeBuffer(ctx, &pb.FreeBufferRequest{BufferId: buffer.Id})

	x := &pb.Operand{BufferId: buffer.Id}
	inPlace := &pb.FusedMultiplyAddRequest_OutputBufferId{OutputBufferId: buffer.Id}
	request := &pb.FusedMultiplyAddRequest{A: x, B: x, C: x, Destination: inPlace}
	if _, err := gpu.FusedMultiplyAdd(ctx, request); err != nil {
		return err
	}
	if err := download(ctx, gpu, buffer.Id, values); err != nil {
		return err
	}
	fmt.Println("x * x + x =", values[:4], "...", values[len(values)-1])
	return nil
}

func measure(ctx context.Context, gpu pb.GpuFerryClient) error {
	stream, err := gpu.MeasureTransfers(ctx, &pb.MeasureTransfersRequest{
		SizesBytes: []uint64{1 << 20},
		Directions: []pb.Direction{pb.Direction_DIRECTION_ROUND_TRIP},
		HostMemory: []pb.HostMemory{pb.HostMemory_HOST_MEMORY_PINNED},
	})
	if err != nil {
		return err
	}
	reply, err := stream.Recv() // There is one for each size.
	if err != nil {
		return err
	}
	fmt.Printf("1 MiB there and back (%s): %.3f ms\n", reply.Backend, reply.Results[0].Time.MeanMs)
	return nil
}

func run(address string) error {
	// Debian's gRPC has no grpc.NewClient yet. Newer versions keep these two.
	connection, err := grpc.Dial(address, grpc.WithInsecure())
	if err != nil {
		return err
	}
	defer connection.Close()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()

	gpu := pb.NewGpuFerryClient(connection)
	if err := compute(ctx, gpu); err != nil {
		return err
	}
	return measure(ctx, gpu)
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
