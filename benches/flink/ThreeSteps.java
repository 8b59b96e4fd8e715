import org.apache.flink.util.Collector;

/** An A, a B and a C, for the workloads `sequence` and `dense`. */
final class ThreeSteps extends PerKey<Recent[]> {
    private static final long serialVersionUID = 1L;

    private final long within;
    private final boolean mustRise;

    ThreeSteps(long within, boolean mustRise) {
        super(Recent[].class);
        this.within = within;
        this.mustRise = mustRise;
    }

    static boolean isStep(Event event) {
        return event.kind.equals("A") || event.kind.equals("B") || event.kind.equals("C");
    }

    @Override
    Recent[] create() {
        return new Recent[] {new Recent(), new Recent()};
    }

    @Override
    void process(Event event, Recent[] steps, Collector<Match> out) {
        if (!event.kind.equals("C")) {
            Recent recent = steps[event.kind.equals("A") ? 0 : 1];
            recent.expire(event.ts - within);
            recent.add(event.ts, event.value);
            return;
        }
        Recent firsts = steps[0];
        Recent seconds = steps[1];
        firsts.expire(event.ts - within);
        for (int b = 0; b < seconds.size(); b++) {
            if (mustRise && seconds.value(b) >= event.value) {
                continue;
            }
            for (int a = 0; a < firsts.size() && firsts.time(a) < seconds.time(b); a++) {
                if (!mustRise || firsts.value(a) < seconds.value(b)) {
                    out.collect(Match.of(firsts.time(a), event.ts, event.id, event.value - firsts.value(a)));
                }
            }
        }
    }
}
