import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Locale;
import java.util.stream.Stream;
import org.apache.flink.api.connector.sink2.SinkWriter;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.util.Collector;

/** Times a workload on Flink, on one thread, over events that are already parsed: `Peer WORKLOAD FILE`. */
public final class Peer {
    /** One more than the other peers get, since the first warms the JVM. */
    private static final int PASSES = 6;

    // The job runs in this JVM, so its source and sink share these with `main`.
    private static Event[] events;
    private static volatile long began;
    private static volatile long ended;
    private static volatile long rows;

    private Peer() {
    }

    /** Prints the rows and the speed of the best pass, as JSON. */
    public static void main(String[] args) throws Exception {
        try (Stream<String> lines = Files.lines(Path.of(args[1]))) {
            events = lines.skip(1).map(Event::parse).toArray(Event[]::new);
        }
        long best = Long.MAX_VALUE;
        for (int pass = 0; pass < PASSES; pass++) {
            System.gc();
            run(args[0]);
            best = Math.min(best, ended - began);
        }
        double speed = events.length * 1e9 / best;
        System.out.printf(Locale.ROOT, "{\"rows\": %d, \"events_per_second\": %.0f}%n", rows, speed);
    }

    /** Only the time from the first event to the last row counts, and not that of starting the job. */
    private static void run(String workload) throws Exception {
        StreamExecutionEnvironment environment = StreamExecutionEnvironment.createLocalEnvironment(1);
        environment.setMaxParallelism(1);
        environment.getConfig().enableObjectReuse();
        DataStream<Event> source = environment.fromSequence(0, 0).flatMap(Peer::replay).returns(Event.class);
        Workloads.rows(workload, source, events[0].ts, events[events.length - 1].ts).sinkTo(context -> new Counter());
        environment.execute(workload);
    }

    private static void replay(Long signal, Collector<Event> out) {
        began = System.nanoTime();
        for (Event event : events) {
            out.collect(event);
        }
    }

    private static final class Counter implements SinkWriter<Match> {
        private long count;

        @Override
        public void write(Match match, Context context) {
            count++;
        }

        @Override
        public void flush(boolean hasInputEnded) {
            ended = System.nanoTime();
            rows = count;
        }

        @Override
        public void close() {
        }
    }
}
