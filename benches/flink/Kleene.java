import org.apache.flink.util.Collector;

/** Runs of three events or more whose sum is large. */
final class Kleene extends PerKey<Recent> {
    private static final long serialVersionUID = 1L;

    Kleene() {
        super(Recent.class);
    }

    @Override
    Recent create() {
        return new Recent();
    }

    @Override
    void process(Event event, Recent recent, Collector<Match> out) {
        recent.expire(event.ts - 60_000);
        double total = event.value;
        for (int between = 0; between < recent.size(); between++) {
            int first = recent.size() - 1 - between;
            total += recent.value(first);
            if (between > 0 && total > 750.005) {
                out.collect(Match.of(recent.time(first), event.ts, event.id, between, total));
            }
        }
        recent.add(event.ts, event.value);
    }
}
