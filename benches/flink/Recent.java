/** The times and values of a key's latest events, oldest first, in a ring of primitives. */
public final class Recent {
    private long[] times = new long[4];
    private double[] values = new double[4];
    private int head;
    private int size;

    int size() {
        return size;
    }

    long time(int index) {
        return times[(head + index) & (times.length - 1)];
    }

    double value(int index) {
        return values[(head + index) & (values.length - 1)];
    }

    void expire(long oldest) {
        while (size > 0 && time(0) < oldest) {
            head++;
            size--;
        }
    }

    void add(long time, double value) {
        if (size == times.length) {
            grow();
        }
        int at = (head + size) & (times.length - 1);
        times[at] = time;
        values[at] = value;
        size++;
    }

    private void grow() {
        long[] moreTimes = new long[2 * size];
        double[] moreValues = new double[2 * size];
        for (int index = 0; index < size; index++) {
            moreTimes[index] = time(index);
            moreValues[index] = value(index);
        }
        times = moreTimes;
        values = moreValues;
        head = 0;
    }
}
